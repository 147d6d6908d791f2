/* Opens, completes and fails the instances of collectives. */
#include "server/core/groups/channel.h"

#include <assert.h>

#include "server/core/groups/collective.h"
#include "server/core/job.h"
#include "server/core/status/diagnosis.h"

uint32_t group_ref_member(const struct group_ref *ref, uint32_t rank)
{
    uint32_t in_base = ref->selection.count > 0 ? ranks_at(&ref->selection, rank) : rank;
    return ref->base != NULL ? ref->base->members[in_base] : in_base;
}

bool group_ref_read(const struct generation *generation, const Wire__Group *group,
                    struct group_ref *ref, struct text *why)
{
    *ref = (struct group_ref){.size = generation->size};
    if (group == NULL) {
        return true;
    }
    if (group->id != 0) {
        ref->base = group_find(generation, group->id);
        if (ref->base == NULL) {
            return text_fail(why, "the group no longer exists; all its members have freed it");
        }
        ref->size = ref->base->size;
    }
    struct ranks *selection = &ref->selection;
    if (!ranks_read_subset(group->selection, ref->size, selection)) {
        return text_fail(why, "the group's ranks are malformed, or outside its parent of %u",
                         ref->size);
    }
    if (selection->count == ref->size && selection->run_count == 1 &&
        selection->runs[0].first == 0) {
        *selection = (struct ranks){0};
    }
    ref->size = selection->count > 0 ? selection->count : ref->size;
    return true;
}

static void fill_members(struct channel *channel, const struct group_ref *ref)
{
    uint32_t rank = 0;
    RANKS_EACH (each, &ref->selection) {
        channel->in_base[rank++] = each.rank;
    }
    for (; rank < channel->size; rank++) {
        channel->in_base[rank] = rank;
    }
    for (rank = 0; rank < channel->size && ref->base != NULL; rank++) {
        channel->members[rank] = ref->base->members[channel->in_base[rank]];
    }
}

static struct channel *channel_new(struct generation *generation, const void *key, size_t key_size,
                                   const struct group_ref *ref, const char *name, const char *label,
                                   bool *repeats)
{
    size_t words = (size_t)ref->size * (ref->base != NULL ? 3 : 2);
    size_t runs_size = ref->selection.run_count * sizeof(struct run);
    size_t name_size = strlen(name) + 1;
    size_t label_size = strlen(label) + 1;
    size_t size = sizeof(struct channel) + words * sizeof(uint32_t) + runs_size + key_size +
                  name_size + label_size;
    struct channel *channel = calloc(1, size);
    if (channel == NULL) {
        return NULL;
    }
    channel->generation = generation;
    channel->record = RECORD(CHANNEL, &generation->record);
    channel->size = ref->size;
    channel->joined = (uint32_t *)(channel + 1);
    channel->members = channel->joined + ref->size;
    channel->in_base = channel->joined + words - ref->size;
    fill_members(channel, ref);
    *repeats = ref->selection.run_count > 1 &&
               generation_has_repeats(generation, channel->members, channel->size);
    if (*repeats) {
        free(channel);
        return NULL;
    }
    charge_set(&channel->charge, generation->job->budget.memory, size + OVERHEAD_BYTES);
    channel->selection = ref->selection;
    if (runs_size > 0) {
        channel->selection.runs = memcpy(channel->joined + words, ref->selection.runs, runs_size);
    }
    char *bytes = (char *)(channel->joined + words) + runs_size;
    channel->name = memcpy(bytes + key_size, name, name_size);
    channel->label = memcpy(bytes + key_size + name_size, label, label_size);
    channel->base = ref->base;
    if (channel->base != NULL) {
        channel->base->channels++;
    }
    list_init(&channel->instances);
    list_append(&generation->channels, &channel->in_generation);
    table_add(&generation->channels_by_key, &channel->by_key, memcpy(bytes, key, key_size),
              key_size);
    return channel;
}

/*
 * Builds a channel's key. Creations match by name alone, so that members with different lists meet
 * and get an error.
 */
static uint8_t *make_key(const struct group_ref *ref, const char *name, bool creation, size_t *size)
{
    uint64_t base = ref->base != NULL ? ref->base->id : 0;
    uint64_t scope = creation ? UINT64_MAX : base;
    size_t name_size = strlen(name) + 1;
    size_t runs_size = creation ? 0 : ref->selection.run_count * sizeof(struct run);
    *size = sizeof scope + name_size + runs_size;
    uint8_t *key = malloc(*size);
    if (key != NULL) {
        memcpy(key, &scope, sizeof scope);
        memcpy(key + sizeof scope, name, name_size);
    }
    if (key != NULL && runs_size > 0) {
        memcpy(key + sizeof scope + name_size, ref->selection.runs, runs_size);
    }
    return key;
}

struct channel *channel_get(struct generation *generation, const struct group_ref *ref,
                            const char *name, bool creation, const char *label, bool *repeats)
{
    size_t key_size = 0;
    uint8_t *key = make_key(ref, name, creation, &key_size);
    if (key == NULL) {
        return NULL;
    }
    struct channel *channel =
        TABLE_FIND(&generation->channels_by_key, key, key_size, struct channel, by_key);
    if (channel == NULL) {
        channel = channel_new(generation, key, key_size, ref, name, label, repeats);
    }
    if (channel != NULL) {
        channel->creation = creation;
    }
    free(key);
    return channel;
}

/* Only failures are worth a record, so a channel that has had none costs the journal nothing. */
static void touch(struct channel *channel)
{
    if (channel->has_failed) {
        record_touch(&channel->generation->job->core->writeback, &channel->record);
    }
}

static void instance_free(struct instance *instance)
{
    assert(instance->state != INSTANCE_OPEN && list_empty(&instance->calls));
    touch(instance->channel);
    list_remove(&instance->in_channel);
    charge_clear(&instance->charge);
    outcome_drop(instance->failure);
    free(instance);
}

static ProtobufCBinaryData bytes_of(const struct ranks *ranks)
{
    return wire_bytes(ranks->runs, ranks->run_count * sizeof *ranks->runs);
}

bool channel_came_from(const struct channel *channel, const struct group_ref *ref)
{
    return channel->base == ref->base &&
           wire_bytes_equal(bytes_of(&channel->selection), bytes_of(&ref->selection));
}

static void channel_free(struct channel *channel)
{
    if (channel->base != NULL) {
        channel->base->channels--;
        group_free_if_unused(channel->base);
    }
    table_remove(&channel->generation->channels_by_key, &channel->by_key);
    list_remove(&channel->in_generation);
    record_drop(&channel->generation->job->core->writeback, &channel->record);
    charge_clear(&channel->charge);
    free(channel->seen);
    free(channel);
}

void channel_prune(struct channel *channel)
{
    if (channel->seen_count > 0) {
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that freed ones were unlinked.
        LIST_EACH (struct instance, instance, &channel->instances, in_channel) {
            if (instance->state == INSTANCE_FAILED && instance->owed == 0) {
                instance_free(instance);
            }
        }
    }
    if (list_empty(&channel->instances)) {
        channel_free(channel);
    }
}

bool channel_has_lost(const struct channel *channel, uint32_t rank)
{
    return channel->base != NULL
               ? !group_is_held_by(channel->base, channel->in_base[rank])
               : !generation_is_alive(channel->generation, channel->members[rank]);
}

struct instance *channel_instance(const struct channel *channel, uint32_t number)
{
    LIST_EACH (struct instance, instance, &channel->instances, in_channel) {
        if (number - instance->number < instance->span) {
            return instance;
        }
    }
    return NULL;
}

struct instance *channel_due(const struct channel *channel, uint32_t rank)
{
    return channel_instance(channel, channel->joined[rank]);
}

int compare_seen_failures(const void *left, const void *right)
{
    const struct seen_failure *a = left;
    const struct seen_failure *b = right;
    return a->rank != b->rank ? compare_uint32(&a->rank, &b->rank)
                              : compare_uint32(&a->number, &b->number);
}

bool channel_restore_seen(struct channel *channel, struct seen_failure *seen, size_t count)
{
    channel->seen = seen;
    for (size_t i = 0; i < count; i++) {
        const struct instance *failed = channel_instance(channel, seen[i].number);
        if (seen[i].rank >= channel->size || failed == NULL ||
            seen[i].count - 1 >= failed->number + failed->span - seen[i].number) {
            return false;
        }
    }
    qsort(seen, count, sizeof *seen, compare_seen_failures);
    channel->seen_count = count;
    return true;
}

static void skip_seen_failures(struct channel *channel, uint32_t rank)
{
    for (const struct seen_failure *seen;
         (seen = bsearch(&(struct seen_failure){.rank = rank, .number = channel->joined[rank]},
                         channel->seen, channel->seen_count, sizeof *seen,
                         compare_seen_failures)) != NULL;) {
        channel_due(channel, rank)->owed -= seen->count;
        channel->joined[rank] += seen->count;
    }
}

static void on_deadline(struct timer *timer)
{
    struct instance *instance = OWNER(timer, struct instance, deadline);
    struct channel *channel = instance->channel;
    if (!hold_suspends(channel->generation->job, instance->timeout_ms)) {
        instance_fail(instance, diagnose_timeout(instance));
        channel_prune(channel);
    }
}

void instance_charge(struct instance *instance)
{
    const struct channel *channel = instance->channel;
    struct memory_counter *memory = channel->generation->job->budget.memory;
    charge_set(&instance->charge, memory,
               sizeof *instance + OVERHEAD_BYTES + slots_memory(&instance->offered) +
                   (instance->terms != NULL ? strlen(instance->terms) : 0) +
                   (instance->entries != NULL ? channel->size * sizeof *instance->entries : 0));
    outcome_charge(instance->failure, memory);
}

struct instance *instance_open(struct channel *channel, const Wire__Arrive *arrive)
{
    struct instance *instance = malloc(sizeof *instance);
    char *terms = strdup(arrive->terms);
    if (instance == NULL || terms == NULL) {
        free(instance);
        free(terms);
        return NULL;
    }
    *instance = (struct instance){
        .channel = channel,
        .number = channel->joined[arrive->ranks[0]],
        .kind = arrive->kind,
        .terms = terms,
        .opener = channel->members[arrive->ranks[0]],
        .since_ms = channel->generation->job->core->now_ms,
        .deadline = {.fire = on_deadline},
        .span = 1,
    };
    list_init(&instance->calls);
    /* After a restart, later ones may have failed already. */
    struct list *next = &channel->instances;
    while (next->prev != &channel->instances &&
           OWNER(next->prev, struct instance, in_channel)->number > instance->number) {
        next = next->prev;
    }
    list_append(next, &instance->in_channel);
    return instance;
}

void instance_limit(struct instance *instance, uint32_t timeout_ms)
{
    struct core *core = instance->channel->generation->job->core;
    uint64_t due_ms = core->now_ms + timeout_ms;
    if (timeout_ms != WAIT_FOREVER &&
        (!timer_is_set(&instance->deadline) || due_ms < instance->deadline.due_ms)) {
        instance->timeout_ms = timeout_ms;
        timer_set(&core->timers, &instance->deadline, due_ms);
    }
}

void instance_join(struct instance *instance, uint32_t rank)
{
    /* A member joins each instance once, and in order. */
    assert(instance->channel->joined[rank] - instance->number < instance->span);
    instance->channel->joined[rank]++;
    instance->arrived++;
    instance->owed -= instance->state == INSTANCE_FAILED ? 1 : 0;
    touch(instance->channel);
    if (instance->channel->seen_count > 0) {
        skip_seen_failures(instance->channel, rank);
    }
}

/* Also answers the waiting calls with `outcome`, and frees what only an open instance needs. */
static void set_state(struct instance *instance, enum instance_state next, struct outcome *outcome)
{
    static const bool ALLOWED[INSTANCE_STATES][INSTANCE_STATES] = {
        [INSTANCE_OPEN] = {[INSTANCE_FAILED] = true, [INSTANCE_CLOSED] = true},
        [INSTANCE_FAILED] = {[INSTANCE_CLOSED] = true},
    };
    assert(ALLOWED[instance->state][next]);
    instance->state = next;
    LIST_EACH (struct call, call, &instance->calls, in_line) {
        call_answer(call, outcome);
    }
    timer_cancel(&instance->channel->generation->job->core->timers, &instance->deadline);
    slots_free(&instance->offered);
    free(instance->entries);
    free(instance->terms);
    instance->entries = NULL;
    instance->terms = NULL;
}

static void count_owed(struct instance *instance)
{
    const struct channel *channel = instance->channel;
    uint32_t end = instance->number + instance->span;
    instance->owed = 0;
    for (uint32_t rank = 0; rank < channel->size; rank++) {
        if (channel->joined[rank] < end && !channel_has_lost(channel, rank)) {
            instance->owed += end - MAX(channel->joined[rank], instance->number);
        }
    }
}

bool instance_restore(struct channel *channel, const Stored__Channel__Failure *stored,
                      struct outcome *failure)
{
    struct instance *instance = malloc(sizeof *instance);
    if (instance == NULL) {
        outcome_drop(failure);
        return false;
    }
    *instance = (struct instance){
        .state = INSTANCE_FAILED,
        .channel = channel,
        .number = stored->number,
        .kind = stored->kind,
        .opener = stored->opener,
        .failure = failure,
        .span = stored->span,
    };
    list_init(&instance->calls);
    list_append(&channel->instances, &instance->in_channel);
    count_owed(instance);
    instance_charge(instance);
    channel->has_failed = true;
    return true;
}

/*
 * Returns whether two failures may be merged. A latecomer gets each failure's own message, unless
 * it is so far behind that they would pile up.
 */
static bool can_stand_for(const struct instance *earlier, const struct instance *later)
{
    enum {
        MOST_DISTINCT = 16
    };
    const struct instance *oldest =
        LIST_FRONT(&later->channel->instances, struct instance, in_channel);
    return later->number - oldest->number >= MOST_DISTINCT && earlier->state == INSTANCE_FAILED &&
           earlier->failure->code == later->failure->code &&
           earlier->number + earlier->span == later->number;
}

void instance_fail(struct instance *instance, struct outcome *failure)
{
    struct job *job = instance->channel->generation->job;
    job->history.collectives_failed++;
    history_note_failure(job, failure);
    instance->failure = failure != NULL ? failure : outcome_share(job->core->no_memory);
    set_state(instance, INSTANCE_FAILED, instance->failure);
    instance_charge(instance);
    instance->channel->has_failed = true;
    touch(instance->channel);
    count_owed(instance);
    struct list *before = instance->in_channel.prev;
    if (before != &instance->channel->instances &&
        can_stand_for(OWNER(before, struct instance, in_channel), instance)) {
        struct instance *earlier = OWNER(before, struct instance, in_channel);
        earlier->span++;
        earlier->owed += instance->owed;
        instance->owed = 0;
    }
    if (instance->owed == 0) {
        instance_free(instance);
    }
}

void instance_answer_latecomer(struct instance *instance, struct call *call)
{
    assert(instance->state == INSTANCE_FAILED);
    call_answer(call, instance->failure);
    if (instance->owed == 0) {
        instance_free(instance);
    }
}

/* Counts the members that are gone and have not arrived. Returns whether any member is gone. */
static bool count_excused(struct instance *instance)
{
    const struct channel *channel = instance->channel;
    const struct group *base = channel->base;
    if (channel->generation->gone == 0 && (base == NULL || !base->any_released)) {
        return false;
    }
    bool any = false;
    instance->excused = 0;
    for (uint32_t rank = 0; rank < channel->size; rank++) {
        if (channel_has_lost(channel, rank)) {
            any = true;
            instance->excused += instance_has(instance, rank) ? 0 : 1;
        }
    }
    return any;
}

void instance_review(struct instance *instance, bool recount)
{
    /* A loss that the sweep has yet to apply must not slip into a result. */
    struct channel *channel = instance->channel;
    assert(instance->state == INSTANCE_OPEN &&
           instance->arrived + instance->excused <= channel->size);
    bool full = instance->arrived + instance->excused == channel->size;
    if ((recount || full) && count_excused(instance) &&
        instance->kind != WIRE__ARRIVE__KIND__SHRINK) {
        instance_fail(instance, diagnose_loss(instance));
    } else if (instance->arrived + instance->excused == channel->size) {
        channel->generation->job->history.collectives_completed++;
        timings_on_completion(instance);
        struct outcome *outcome = collective_conclude(instance);
        set_state(instance, INSTANCE_CLOSED, outcome);
        outcome_drop(outcome);
        instance_free(instance);
    }
}

void channels_sweep(struct generation *generation)
{
    LIST_EACH (struct channel, channel, &generation->channels, in_generation) {
        LIST_EACH (struct instance, instance, &channel->instances, in_channel) {
            if (instance->state == INSTANCE_OPEN) {
                instance_review(instance, true);
                continue;
            }
            count_owed(instance);
            if (instance->owed == 0) {
                instance_free(instance);
            }
        }
        channel_prune(channel);
    }
}

void channel_clear(struct channel *channel, struct outcome *outcome)
{
    LIST_EACH (struct instance, instance, &channel->instances, in_channel) {
        set_state(instance, INSTANCE_CLOSED, outcome);
        instance_free(instance);
    }
    channel_free(channel);
}

void channels_clear(struct generation *generation, struct outcome *outcome)
{
    LIST_EACH (struct channel, channel, &generation->channels, in_generation) {
        channel_clear(channel, outcome);
    }
    table_clear(&generation->channels_by_key);
}
