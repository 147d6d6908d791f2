/* Builds the graph of waits, and searches it for cycles and for the ranks at its ends. */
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

/* Returns how many places must be searched for a collective's missing ranks. */
static uint32_t count_places(const struct wait_node *node)
{
    return node->stall != NULL ? node->stall->suspects.count : node->instance->channel->size;
}

/* Returns the world rank at a place, or -1 if that rank is not missing. */
static int32_t missing_at(const struct wait_node *node, const uint8_t *traits, uint32_t at)
{
    if (node->stall != NULL) {
        return (int32_t)node->stall->suspects.items[at];
    }
    return is_missing(node->instance, traits, at) ? (int32_t)node->instance->channel->members[at]
                                                  : -1;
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
        if (instance->state == INSTANCE_OPEN) {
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

static void add_stall(struct inquest *inquest, const struct stall *stall)
{
    for (uint32_t i = 0; i < stall->waiting.count; i++) {
        if (stall_blocks(stall, inquest->survey->generation, stall->waiting.items[i])) {
            note_waiting(inquest, stall->waiting.items[i], inquest->node_count);
        }
    }
    inquest->nodes[inquest->node_count++] =
        (struct wait_node){.stall = stall,
                           .since_ms = stall->since_ms,
                           .grade = stall->kind == STALL_ENTERED ? GRADE_ENTERED : GRADE_NONE};
}

/*
 * Adds the stalls that lack ranks first, so that a rank which is in several counts as waiting in
 * one of those.
 */
static void add_stalls(struct inquest *inquest)
{
    const struct stalls *stalls = &inquest->survey->stalls;
    for (int entered = 0; entered <= 1; entered++) {
        for (size_t i = 0; i < stalls->count; i++) {
            if ((stalls->items[i].kind == STALL_ENTERED) == entered) {
                add_stall(inquest, &stalls->items[i]);
            }
        }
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

/*
 * Adds the node for all waits on keys. Any rank that waits for nothing could set a key, and any
 * other client could set a job key.
 */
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
    /* In PyTorch, the wait for a key may be a background thread's, which holds up nothing. */
    enum grade if_all_wait = survey->stalls.count > 0 ? GRADE_ENTERED : GRADE_DEADLOCK;
    node->grade = open_to_strangers ? GRADE_BUSY : if_all_wait;
    for (uint32_t rank = 0; rank < survey->generation->size; rank++) {
        if ((survey->traits[rank] & (TRAIT_WAITING | TRAITS_OF_THE_GONE)) == 0) {
            survey->traits[rank] |= TRAIT_CULPRIT;
            node->grade = GRADE_BUSY;
        }
    }
    node->grade = (survey->present & TRAITS_OF_TROUBLE) != 0 ? GRADE_TROUBLE : node->grade;
}

/* Keeps the more severe path. Of two equal ones, the shorter makes the clearer sentence. */
static void lead(struct wait_node *node, enum grade grade, struct wait_node *next)
{
    if (grade > node->grade || (grade == node->grade && next == NULL)) {
        node->grade = grade;
        node->next = next;
    }
}

/*
 * Returns the wait that holds up a rank which `node` lacks, or NULL if the path ends at that rank.
 */
static struct wait_node *wait_behind(const struct inquest *inquest, const struct wait_node *node,
                                     uint32_t rank)
{
    if ((inquest->survey->traits[rank] & (TRAITS_OF_TROUBLE | TRAIT_WAITING)) != TRAIT_WAITING) {
        return NULL;
    }
    struct wait_node *other = &inquest->nodes[inquest->node_of[rank]];
    const struct stall *stall = node->stall;
    bool ends = stall != NULL &&
                (stall->kind == STALL_MISMATCH || stall->position == NULL || is_for_keys(other));
    return ends ? NULL : other;
}

static enum grade grade_of_end(const struct wait_node *node, uint8_t traits)
{
    if (node->stall != NULL && node->stall->kind == STALL_MISMATCH) {
        return GRADE_MISMATCH;
    }
    return (traits & TRAITS_OF_TROUBLE) != 0 ? GRADE_TROUBLE : GRADE_BUSY;
}

/* Goes through the wait's missing ranks, and stops at one that waits in a node not seen before. */
static struct wait_node *advance(struct inquest *inquest, struct wait_node *node)
{
    uint8_t *traits = inquest->survey->traits;
    for (uint32_t at = node->cursor; at < count_places(node); at++) {
        int32_t rank = missing_at(node, traits, at);
        if (rank < 0) {
            continue;
        }
        struct wait_node *other = wait_behind(inquest, node, (uint32_t)rank);
        if (other == NULL) {
            lead(node, grade_of_end(node, traits[rank]), NULL);
            traits[rank] |= TRAIT_CULPRIT;
            continue;
        }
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
    /* A cycle that names who waits for whom explains more than "every rank waits for a key". */
    return node->since_ms < best->since_ms && (!is_for_keys(node) || node->grade != GRADE_DEADLOCK);
}

/* Chooses the chain to report. If it runs into a cycle, only the cycle is kept. */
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
    const struct wait_node *other = wait_behind(inquest, node, rank);
    if (other != NULL) {
        return node->next == other;
    }
    return node->next == NULL && node->grade == grade_of_end(node, traits) &&
           (node->stall != NULL || (traits & TRAITS_OF_THE_GONE) == 0);
}

void inquest_leads(const struct inquest *inquest, const struct wait_node *node, struct ranks *ranks)
{
    const struct survey *survey = inquest->survey;
    uint32_t places = is_for_keys(node) ? survey->generation->size : count_places(node);
    for (uint32_t at = 0; at < places; at++) {
        int32_t rank = is_for_keys(node) ? (int32_t)at : missing_at(node, survey->traits, at);
        if (rank >= 0 && leads_on(inquest, node, (uint32_t)rank)) {
            ranks_add(ranks, (uint32_t)rank);
        }
    }
    ranks_sort(ranks);
}

/* Blames the minority in a deadlock, because it has probably made the wrong call. */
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

/*
 * Blames busy ranks only if nothing worse is found, because they may be stuck in NCCL on the same
 * culprit.
 */
static void blame(struct inquest *inquest)
{
    struct survey *survey = inquest->survey;
    enum grade grade = inquest->start != NULL ? inquest->start->grade : GRADE_NONE;
    bool deadlock = grade == GRADE_DEADLOCK;
    if (grade < GRADE_DEADLOCK && (survey->present & TRAITS_OF_TROUBLE) == 0) {
        return;
    }
    /* If all who remain wait for keys, those were probably due from the ones who are gone. */
    bool all_await_keys = deadlock && is_for_keys(inquest->start);
    unsigned telling = all_await_keys ? TRAITS_OF_THE_GONE : TRAITS_OF_TROUBLE;
    for (uint32_t rank = 0; rank < survey->generation->size; rank++) {
        uint8_t traits = survey->traits[rank] & (uint8_t)~TRAIT_CULPRIT;
        survey->traits[rank] = (traits & telling) != 0 ? traits | TRAIT_CULPRIT : traits;
    }
    if (deadlock) {
        blame_cycle(inquest);
    }
    for (size_t i = 0; i < survey->stalls.count; i++) {
        const struct stall *stall = &survey->stalls.items[i];
        for (uint32_t at = 0; stall->kind == STALL_MISMATCH && at < stall->suspects.count; at++) {
            survey->traits[stall->suspects.items[at]] |= TRAIT_CULPRIT;
        }
    }
}

bool inquest_hold(struct inquest *inquest, struct survey *survey, struct arena *arena)
{
    const struct generation *generation = survey->generation;
    size_t most_nodes = 1 + generation->channels_by_key.count + survey->stalls.count;
    *inquest = (struct inquest){
        .survey = survey,
        .nodes = arena_alloc(arena, most_nodes * sizeof *inquest->nodes),
        .node_count = KEYS + 1,
        .node_of = arena_alloc(arena, generation->size * sizeof *inquest->node_of),
    };
    if (inquest->nodes == NULL || inquest->node_of == NULL) {
        return false;
    }
    add_collectives(inquest);
    add_stalls(inquest);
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
