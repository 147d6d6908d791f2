#include "server/core/status/inquest.h"

#include "server/core/job.h"

enum {
    KEYS = 0, /* The node of the waits on keys. */
    /* Bounds the work if ranks scatter over many large collectives. The newest are left out. */
    WAITS_FOR_EACH_RANK = 5,
    SPARE_PLACES = 1 << 16
};

static bool is_missing(const struct instance *instance, const uint8_t *traits, uint32_t rank)
{
    const struct channel *channel = instance->channel;
    return !instance_has(instance, rank) &&
           (traits[channel->members[rank]] & TRAITS_OF_THE_GONE) == 0 &&
           (channel->base == NULL || !channel_has_lost(channel, rank));
}

static void note_waiting(struct inquest *inquest, uint32_t rank, uint32_t node)
{
    uint8_t *traits = &inquest->survey->traits[rank];
    if ((*traits & (TRAIT_WAITING | TRAITS_OF_THE_GONE)) == 0) {
        *traits |= TRAIT_WAITING;
        inquest->node_of[rank] = node;
    }
}

/* Whoever is in a later instance of a channel is in its oldest open one too. */
static const struct instance *oldest_open(const struct channel *channel)
{
    LIST_EACH (struct instance, instance, &channel->instances, in_channel) {
        if (instance->failure == NULL) {
            return instance;
        }
    }
    return NULL;
}

static void add_collectives(struct inquest *inquest)
{
    const struct generation *generation = inquest->survey->generation;
    int64_t places = (int64_t)generation->size * WAITS_FOR_EACH_RANK + SPARE_PLACES;
    LIST_EACH (struct channel, channel, &generation->channels, in_generation) {
        const struct instance *instance = places > 0 ? oldest_open(channel) : NULL;
        if (instance == NULL) {
            continue;
        }
        for (uint32_t rank = 0; rank < channel->size; rank++) {
            if (instance_has(instance, rank)) {
                note_waiting(inquest, channel->members[rank], inquest->node_count);
            }
        }
        inquest->nodes[inquest->node_count++] =
            (struct wait_node){.instance = instance, .since_ms = instance->since_ms};
        places -= channel->size;
    }
}

/* Returns whether members are among the waiters. */
static bool add_waiters(struct inquest *inquest, const struct keyspace *space)
{
    bool any = false;
    LIST_EACH (struct waiter, waiter, &space->waiters, in_space) {
        if (waiter->kind == KEY_WATCH || (waiter->asker < 0 && space == &space->job->keys)) {
            continue;
        }
        if (waiter->asker >= 0) {
            note_waiting(inquest, (uint32_t)waiter->asker, KEYS);
        }
        if (inquest->oldest_waiter == NULL ||
            waiter->call->since_ms < inquest->oldest_waiter->call->since_ms) {
            inquest->oldest_waiter = waiter;
        }
        any = true;
    }
    return any;
}

/* Any rank that waits for nothing could set a key, and so could a stranger if it is the job's. */
static void add_keys(struct inquest *inquest)
{
    struct survey *survey = inquest->survey;
    struct wait_node *node = &inquest->nodes[KEYS];
    bool open_to_strangers = add_waiters(inquest, &survey->generation->job->keys);
    add_waiters(inquest, &survey->generation->keys);
    *node = (struct wait_node){.stage = SEARCHED};
    if (inquest->oldest_waiter == NULL) {
        return;
    }
    node->since_ms = inquest->oldest_waiter->call->since_ms;
    node->grade = open_to_strangers ? GRADE_BUSY : GRADE_DEADLOCK;
    for (uint32_t rank = 0; rank < survey->generation->size; rank++) {
        if ((survey->traits[rank] & (TRAIT_WAITING | TRAITS_OF_THE_GONE)) == 0) {
            survey->traits[rank] |= TRAIT_CULPRIT;
            node->grade = GRADE_BUSY;
        }
    }
    node->grade = (survey->present & TRAITS_OF_TROUBLE) != 0 ? GRADE_TROUBLE : node->grade;
}

/* Of two ways to the same grade, the shorter makes the clearer sentence. */
static void lead(struct wait_node *node, enum grade grade, struct wait_node *next)
{
    if (grade > node->grade || (grade == node->grade && next == NULL)) {
        node->grade = grade;
        node->next = next;
    }
}

/* Goes through the wait's missing ranks, and stops at one that waits in a node not seen before. */
static struct wait_node *advance(struct inquest *inquest, struct wait_node *node)
{
    const struct channel *channel = node->instance->channel;
    uint8_t *traits = inquest->survey->traits;
    for (uint32_t at = node->cursor; at < channel->size; at++) {
        uint32_t rank = channel->members[at];
        if (!is_missing(node->instance, traits, at)) {
            continue;
        }
        if ((traits[rank] & (TRAITS_OF_TROUBLE | TRAIT_WAITING)) != TRAIT_WAITING) {
            lead(node, (traits[rank] & TRAITS_OF_TROUBLE) != 0 ? GRADE_TROUBLE : GRADE_BUSY, NULL);
            traits[rank] |= TRAIT_CULPRIT;
            continue;
        }
        struct wait_node *other = &inquest->nodes[inquest->node_of[rank]];
        if (other->stage == UNSEEN) {
            node->cursor = at;
            return other;
        }
        lead(node, other->stage == ON_PATH ? GRADE_DEADLOCK : other->grade, other);
    }
    return NULL;
}

static void search(struct inquest *inquest, struct wait_node *node)
{
    while (node != NULL) {
        node->stage = ON_PATH;
        struct wait_node *unseen = advance(inquest, node);
        if (unseen != NULL) {
            unseen->caller = node;
        } else {
            node->stage = SEARCHED;
        }
        node = unseen != NULL ? unseen : node->caller;
    }
}

static bool explains_more(const struct wait_node *node, const struct wait_node *best)
{
    if (best == NULL || node->grade != best->grade) {
        return node->grade > (best != NULL ? best->grade : GRADE_NONE);
    }
    /* That everybody waits says less than who waits for whom. */
    return node->since_ms < best->since_ms &&
           (node->instance != NULL || node->grade != GRADE_DEADLOCK);
}

/* If the chain runs into a cycle, that alone is kept. */
static void choose_chain(struct inquest *inquest)
{
    for (uint32_t i = 1; i <= inquest->node_count; i++) {
        struct wait_node *node = &inquest->nodes[i % inquest->node_count];
        inquest->start = explains_more(node, inquest->start) ? node : inquest->start;
    }
    struct wait_node *node = inquest->start;
    for (; node != NULL && node->stage != ON_CHAIN; node = node->next) {
        node->stage = ON_CHAIN;
        inquest->length++;
    }
    for (; node != NULL && inquest->start != node; inquest->start = inquest->start->next) {
        inquest->length--;
    }
}

static bool leads_on(const struct inquest *inquest, const struct wait_node *node, uint32_t rank)
{
    uint8_t traits = inquest->survey->traits[rank];
    if ((traits & TRAITS_OF_TROUBLE) != 0) {
        return node->next == NULL && node->grade == GRADE_TROUBLE;
    }
    if ((traits & TRAIT_WAITING) != 0) {
        return node->next == &inquest->nodes[inquest->node_of[rank]];
    }
    return node->next == NULL && node->grade == GRADE_BUSY && (traits & TRAITS_OF_THE_GONE) == 0;
}

void inquest_leads(const struct inquest *inquest, const struct wait_node *node, struct ranks *ranks)
{
    const struct instance *instance = node->instance;
    uint32_t size = instance != NULL ? instance->channel->size : inquest->survey->generation->size;
    for (uint32_t at = 0; at < size; at++) {
        uint32_t rank = instance != NULL ? instance->channel->members[at] : at;
        if ((instance == NULL || is_missing(instance, inquest->survey->traits, at)) &&
            leads_on(inquest, node, rank)) {
            ranks_add(ranks, rank);
        }
    }
    ranks_sort(ranks);
}

/* In a deadlock, the ranks that are fewer than the rest have probably gone astray. */
static void blame_cycle(struct inquest *inquest)
{
    uint64_t all = 0;
    for (int marking = 0; marking <= 1; marking++) {
        const struct wait_node *node = inquest->start;
        for (uint32_t i = 0; i < inquest->length; i++, node = node->next) {
            struct ranks ranks = {0};
            inquest_leads(inquest, node, &ranks);
            all += marking ? 0 : ranks.count;
            if (marking && (2 * (uint64_t)ranks.count <= all || ranks.count == all)) {
                RANKS_EACH (each, &ranks) {
                    inquest->survey->traits[each.rank] |= TRAIT_CULPRIT;
                }
            }
            ranks_free(&ranks);
        }
    }
}

/* Busy ranks are to blame only if nothing worse is: they may be stuck on the same in NCCL. */
static void blame(struct inquest *inquest)
{
    struct survey *survey = inquest->survey;
    bool deadlock = inquest->start != NULL && inquest->start->grade == GRADE_DEADLOCK;
    if (!deadlock && (survey->present & TRAITS_OF_TROUBLE) == 0) {
        return;
    }
    /* If all who remain wait for keys, those were probably due from the ones who are gone. */
    bool all_await_keys = deadlock && inquest->start->instance == NULL;
    unsigned telling = all_await_keys ? TRAITS_OF_THE_GONE : TRAITS_OF_TROUBLE;
    for (uint32_t rank = 0; rank < survey->generation->size; rank++) {
        uint8_t traits = survey->traits[rank] & (uint8_t)~TRAIT_CULPRIT;
        survey->traits[rank] = (traits & telling) != 0 ? traits | TRAIT_CULPRIT : traits;
    }
    if (deadlock) {
        blame_cycle(inquest);
    }
}

bool inquest_hold(struct inquest *inquest, struct survey *survey, struct arena *arena)
{
    const struct generation *generation = survey->generation;
    *inquest = (struct inquest){
        .survey = survey,
        .nodes =
            arena_alloc(arena, (generation->channels_by_key.count + 1) * sizeof *inquest->nodes),
        .node_count = KEYS + 1,
        .node_of = arena_alloc(arena, generation->size * sizeof *inquest->node_of),
    };
    if (inquest->nodes == NULL || inquest->node_of == NULL) {
        return false;
    }
    add_collectives(inquest);
    add_keys(inquest);
    for (uint32_t i = 0; i < inquest->node_count; i++) {
        if (inquest->nodes[i].stage == UNSEEN) {
            search(inquest, &inquest->nodes[i]);
        }
    }
    choose_chain(inquest);
    blame(inquest);
    return true;
}
