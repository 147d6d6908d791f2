/* Implements the collectives that make groups: split, shrink and create. */
#include "server/core/groups/split.h"

#include "server/core/job.h"
#include "server/core/status/diagnosis.h"

enum {
    NO_COLOR = -1
};

static bool prepare_entries(struct instance *instance)
{
    if (instance->entries == NULL) {
        instance->entries = calloc(instance->channel->size, sizeof *instance->entries);
    }
    return instance->entries != NULL;
}

bool split_gather_colors(struct instance *instance, const Wire__Arrive *arrive,
                         struct outcome **failure)
{
    if (!prepare_entries(instance)) {
        return false;
    }
    for (size_t i = 0; i < arrive->n_ranks; i++) {
        if (arrive->colors[i] < NO_COLOR) {
            *failure =
                diagnose_fault(instance, arrive->ranks[i],
                               PHRASE("colour %d is negative; use 0 or more, or -1 for no group",
                                      arrive->colors[i]));
            return false;
        }
        instance->entries[arrive->ranks[i]] =
            (struct split_entry){.color = arrive->colors[i], .key = arrive->keys[i]};
    }
    return true;
}

static struct phrase phrase_list(const struct instance *instance, const struct slot *slot)
{
    const struct channel *channel = instance->channel;
    struct ranks list = {.runs = (struct run *)(void *)slots_value(&instance->offered, slot).data,
                         .run_count = slot->size / sizeof(struct run)};
    for (size_t i = 0; i < list.run_count; i++) {
        list.count += (uint32_t)list.runs[i].count;
    }
    return phrase_of("%s listed [%s]", MEMBER(channel->generation, channel->members[slot->number]),
                     RANK_LIST(&list));
}

static bool lists_differ(const struct instance *instance, uint32_t earlier_list,
                         struct outcome **failure)
{
    const struct slot *earlier = &instance->offered.items[earlier_list - 1];
    const struct slot *later = &instance->offered.items[instance->offered.count - 1];
    const uint32_t *members = instance->channel->members;
    *failure =
        diagnose_mismatch(instance, members[earlier->number], phrase_list(instance, earlier).chars,
                          members[later->number], phrase_list(instance, later).chars);
    return false;
}

/* The first list to name a rank binds it. Every later one that names it must be the same list. */
static bool gather_list(struct instance *instance, uint32_t rank, const struct ranks *list,
                        struct outcome **failure)
{
    struct split_entry *entries = instance->entries;
    struct slots *lists = &instance->offered;
    ProtobufCBinaryData runs = wire_bytes(list->runs, list->run_count * sizeof *list->runs);
    uint32_t bound = entries[rank].list;
    if (bound != 0 && wire_bytes_equal(runs, slots_value(lists, &lists->items[bound - 1]))) {
        return true;
    }
    if (!slots_add(lists, rank, runs)) {
        return false;
    }
    uint32_t own = (uint32_t)lists->count;
    if (bound != 0) {
        return lists_differ(instance, bound, failure);
    }
    if (list->count == 0) {
        entries[rank] = (struct split_entry){.color = NO_COLOR, .list = own};
        return true;
    }
    int32_t key = 0;
    RANKS_EACH (each, list) {
        if (entries[each.rank].list == own) {
            *failure =
                diagnose_fault(instance, rank, PHRASE("its list has rank %u twice", each.rank));
            return false;
        }
        if (entries[each.rank].list != 0) {
            return lists_differ(instance, entries[each.rank].list, failure);
        }
        entries[each.rank] =
            (struct split_entry){.color = list->runs[0].first, .key = key++, .list = own};
    }
    if (entries[rank].list != own) {
        *failure = diagnose_fault(instance, rank, "its list does not include itself");
        return false;
    }
    return true;
}

bool split_gather_lists(struct instance *instance, const Wire__Arrive *arrive,
                        struct outcome **failure)
{
    struct arena arena = {0};
    bool gathered = prepare_entries(instance);
    for (size_t i = 0; i < arrive->n_ranks && gathered; i++) {
        const Wire__Ranks *wire = message_decode(&wire__ranks__descriptor, arrive->payloads[i].data,
                                                 arrive->payloads[i].len, &arena);
        struct ranks list;
        if (wire != NULL && ranks_from_wire(wire, instance->channel->size, &list)) {
            gathered = gather_list(instance, arrive->ranks[i], &list, failure);
        } else {
            gathered = false;
            *failure = arena.exhausted ? NULL
                                       : diagnose_fault(instance, arrive->ranks[i],
                                                        "its list is malformed or out of range");
        }
    }
    arena_free(&arena);
    return gathered;
}

static int compare_entries(const void *left, const void *right)
{
    const struct split_entry *a = left;
    const struct split_entry *b = right;
    if (a->color != b->color) {
        return a->color < b->color ? -1 : 1;
    }
    if (a->key != b->key) {
        return a->key < b->key ? -1 : 1;
    }
    return a->rank < b->rank ? -1 : 1;
}

/* Makes a group of the first `size` entries, and notes each one's place in it. */
static bool make_group(const struct instance *instance, const struct split_entry *entries,
                       uint32_t size, struct group_place *places)
{
    const struct channel *channel = instance->channel;
    bool named = instance->kind == WIRE__ARRIVE__KIND__CREATE;
    struct phrase description =
        instance->kind == WIRE__ARRIVE__KIND__SHRINK
            ? phrase_of("%s/survivors", channel->label)
            : phrase_of("%s/%s[%d]", channel->label, channel->name, entries->color);
    struct generation *generation = channel->generation;
    struct group *group = group_new(generation, generation->last_group_id + 1,
                                    named ? channel->name : description.chars, named, size);
    for (uint32_t i = 0; i < size && group != NULL; i++) {
        group->members[i] = channel->members[entries[i].rank];
        places[entries[i].rank] = (struct group_place){.group = group->id, .rank = i, .size = size};
    }
    return group != NULL;
}

/* Checks the budget for the new groups. The entries must be sorted. */
static bool check_budget(const struct instance *instance, struct text *why)
{
    const struct split_entry *entries = instance->entries;
    uint32_t size = instance->channel->size;
    uint64_t groups = 0;
    for (uint32_t i = 0; i < size; i++) {
        bool first = i == 0 || entries[i].color != entries[i - 1].color;
        groups += first && entries[i].color != NO_COLOR ? 1 : 0;
    }
    const struct budget *budget = &instance->channel->generation->job->budget;
    uint64_t bytes =
        groups * group_memory(0) + group_memory(size) + size * sizeof(struct group_place);
    return budget_check_groups(budget, groups, why) &&
           budget_check_memory(budget, bytes, SHARE_WORKING, why);
}

struct outcome *split_conclude(struct instance *instance)
{
    struct generation *generation = instance->channel->generation;
    struct split_entry *entries = instance->entries;
    uint32_t size = instance->channel->size;
    for (uint32_t rank = 0; rank < size; rank++) {
        entries[rank].rank = rank;
    }
    qsort(entries, size, sizeof *entries, compare_entries);
    struct text why;
    if (!check_budget(instance, &why)) {
        return outcome_failure(WIRE__CODE__TOO_LARGE, NULL, "%s failed: %s", INSTANCE(instance),
                               why.chars);
    }

    struct outcome *outcome = outcome_of_places(calloc(size + 1, sizeof(struct group_place)), size);
    uint64_t first_id = generation->last_group_id + 1;
    for (uint32_t start = 0, end = 0; start < size && outcome != NULL; start = end) {
        while (end < size && entries[end].color == entries[start].color) {
            end++;
        }
        if (entries[start].color != NO_COLOR &&
            !make_group(instance, &entries[start], end - start, outcome->places)) {
            outcome_drop(outcome);
            outcome = NULL;
        }
    }
    for (uint64_t id = first_id; id <= generation->last_group_id && outcome == NULL; id++) {
        group_free(group_find(generation, id));
    }
    return outcome;
}

struct outcome *split_conclude_shrink(struct instance *instance)
{
    if (!prepare_entries(instance)) {
        return NULL;
    }
    for (uint32_t rank = 0; rank < instance->channel->size; rank++) {
        instance->entries[rank].color = channel_has_lost(instance->channel, rank) ? NO_COLOR : 0;
    }
    return split_conclude(instance);
}

struct outcome *split_conclude_create(struct instance *instance)
{
    const struct channel *channel = instance->channel;
    if (group_find_named(channel->generation, channel->name) != NULL) {
        return outcome_failure(WIRE__CODE__CONFLICT, NULL,
                               "a group named %s exists already; choose another name, or free that "
                               "group on all its members",
                               QUOTED(channel->name));
    }
    return prepare_entries(instance) ? split_conclude(instance) : NULL;
}
