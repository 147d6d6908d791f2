/* Builds the graph of waits, and searches it for cycles and for the ranks at its ends. */
#include "server/core/status/wait_graph.h"

#include "server/core/job.h"

enum {
    KEYS = 0, /* The node of the waits on keys. */
    /* Bounds the work if ranks scatter over many large collectives. The newest are left out. */
    WAITS_FOR_EACH_RANK = 5,
    SPARE_PLACES = 1 << 16
};

static bool is_missing(const struct instance *instance, const uint8_t *flags, uint32_t rank)
{
    const struct channel *channel = instance->channel;
    return !instance_has(instance, rank) && (flags[channel->members[rank]] & RANK_GONE) == 0 &&
           (channel->base == NULL || !channel_has_lost(channel, rank));
}

/* Returns how many places must be searched for a collective's missing ranks. */
static uint32_t count_places(const struct wait_node *node)
{
    return node->stall != NULL ? node->stall->suspects.count : node->instance->channel->size;
}

/* Returns the world rank at a place, or -1 if that rank is not missing. */
static int32_t missing_at(const struct wait_node *node, const uint8_t *flags, uint32_t at)
{
    if (node->stall != NULL) {
        return (int32_t)node->stall->suspects.items[at];
    }
    return is_missing(node->instance, flags, at) ? (int32_t)node->instance->channel->members[at]
                                                 : -1;
}

static void note_waiting(struct wait_graph *graph, uint32_t rank, uint32_t node)
{
    uint8_t *flags = &graph->states->flags[rank];
    if ((*flags & (RANK_WAITING | RANK_GONE)) == 0) {
        *flags |= RANK_WAITING;
        graph->node_of[rank] = node;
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

static void add_collectives(struct wait_graph *graph)
{
    const struct generation *generation = graph->states->generation;
    int64_t places = (int64_t)generation->size * WAITS_FOR_EACH_RANK + SPARE_PLACES;
    LIST_EACH (struct channel, channel, &generation->channels, in_generation) {
        const struct instance *instance = places > 0 ? oldest_open(channel) : NULL;
        if (instance == NULL) {
            continue;
        }
        for (uint32_t rank = 0; rank < channel->size; rank++) {
            if (instance_has(instance, rank)) {
                note_waiting(graph, channel->members[rank], graph->node_count);
            }
        }
        graph->nodes[graph->node_count++] =
            (struct wait_node){.instance = instance, .since_ms = instance->since_ms};
        places -= channel->size;
    }
}

static void add_stall(struct wait_graph *graph, const struct stall *stall)
{
    for (uint32_t i = 0; i < stall->waiting.count; i++) {
        if (stall_blocks(stall, graph->states->generation, stall->waiting.items[i])) {
            note_waiting(graph, stall->waiting.items[i], graph->node_count);
        }
    }
    graph->nodes[graph->node_count++] = (struct wait_node){
        .stall = stall,
        .since_ms = stall->since_ms,
        .severity = stall->kind == STALL_ENTERED ? SEVERITY_ENTERED : SEVERITY_NONE};
}

/*
 * Adds the stalls that lack ranks first, so that a rank which is in several counts as waiting in
 * one of those.
 */
static void add_stalls(struct wait_graph *graph)
{
    const struct stalls *stalls = &graph->states->stalls;
    for (int entered = 0; entered <= 1; entered++) {
        for (size_t i = 0; i < stalls->count; i++) {
            if ((stalls->items[i].kind == STALL_ENTERED) == entered) {
                add_stall(graph, &stalls->items[i]);
            }
        }
    }
}

/* Returns whether members are among the waiters. */
static bool add_waiters(struct wait_graph *graph, const struct keyspace *space)
{
    bool any = false;
    LIST_EACH (struct waiter, waiter, &space->waiters, in_space) {
        if (waiter->kind == KEY_WATCH || (waiter->asker < 0 && space == &space->job->keys)) {
            continue;
        }
        if (waiter->asker >= 0) {
            note_waiting(graph, (uint32_t)waiter->asker, KEYS);
        }
        if (graph->oldest_waiter == NULL ||
            waiter->call->since_ms < graph->oldest_waiter->call->since_ms) {
            graph->oldest_waiter = waiter;
        }
        any = true;
    }
    return any;
}

/*
 * Adds the node for all waits on keys. Any rank that waits for nothing could set a key, and any
 * other client could set a job key.
 */
static void add_keys(struct wait_graph *graph)
{
    struct rank_states *states = graph->states;
    struct wait_node *node = &graph->nodes[KEYS];
    bool open_to_any_client = add_waiters(graph, &states->generation->job->keys);
    add_waiters(graph, &states->generation->keys);
    *node = (struct wait_node){.stage = SEARCHED};
    if (graph->oldest_waiter == NULL) {
        return;
    }
    node->since_ms = graph->oldest_waiter->call->since_ms;
    /* In PyTorch, the wait for a key may be a background thread's, which holds up nothing. */
    enum severity if_all_wait = states->stalls.count > 0 ? SEVERITY_ENTERED : SEVERITY_DEADLOCK;
    node->severity = open_to_any_client ? SEVERITY_BUSY : if_all_wait;
    for (uint32_t rank = 0; rank < states->generation->size; rank++) {
        if ((states->flags[rank] & (RANK_WAITING | RANK_GONE)) == 0) {
            states->flags[rank] |= RANK_CULPRIT;
            node->severity = SEVERITY_BUSY;
        }
    }
    node->severity =
        (states->present & RANK_UNRESPONSIVE) != 0 ? SEVERITY_UNRESPONSIVE : node->severity;
}

/* Keeps the more severe path. Of two equal ones, the shorter makes the clearer sentence. */
static void lead(struct wait_node *node, enum severity severity, struct wait_node *next)
{
    if (severity > node->severity || (severity == node->severity && next == NULL)) {
        node->severity = severity;
        node->next = next;
    }
}

/*
 * Returns the wait that holds up a rank which `node` lacks, or NULL if the path ends at that rank.
 */
static struct wait_node *wait_behind(const struct wait_graph *graph, const struct wait_node *node,
                                     uint32_t rank)
{
    if ((graph->states->flags[rank] & (RANK_UNRESPONSIVE | RANK_WAITING)) != RANK_WAITING) {
        return NULL;
    }
    struct wait_node *other = &graph->nodes[graph->node_of[rank]];
    const struct stall *stall = node->stall;
    bool ends = stall != NULL &&
                (stall->kind == STALL_MISMATCH || stall->position == NULL || is_for_keys(other));
    return ends ? NULL : other;
}

static enum severity severity_of_end(const struct wait_node *node, uint8_t flags)
{
    if (node->stall != NULL && node->stall->kind == STALL_MISMATCH) {
        return SEVERITY_MISMATCH;
    }
    return (flags & RANK_UNRESPONSIVE) != 0 ? SEVERITY_UNRESPONSIVE : SEVERITY_BUSY;
}

/* Goes through the wait's missing ranks, and stops at one that waits in a node not seen before. */
static struct wait_node *advance(struct wait_graph *graph, struct wait_node *node)
{
    uint8_t *flags = graph->states->flags;
    for (uint32_t at = node->cursor; at < count_places(node); at++) {
        int32_t rank = missing_at(node, flags, at);
        if (rank < 0) {
            continue;
        }
        struct wait_node *other = wait_behind(graph, node, (uint32_t)rank);
        if (other == NULL) {
            lead(node, severity_of_end(node, flags[rank]), NULL);
            flags[rank] |= RANK_CULPRIT;
            continue;
        }
        if (other->stage == UNSEEN) {
            node->cursor = at;
            return other;
        }
        lead(node, other->stage == ON_PATH ? SEVERITY_DEADLOCK : other->severity, other);
    }
    return NULL;
}

static void search(struct wait_graph *graph, struct wait_node *node)
{
    while (node != NULL) {
        node->stage = ON_PATH;
        struct wait_node *unseen = advance(graph, node);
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
    if (best == NULL || node->severity != best->severity) {
        return node->severity > (best != NULL ? best->severity : SEVERITY_NONE);
    }
    /* A cycle that names who waits for whom explains more than "every rank waits for a key". */
    return node->since_ms < best->since_ms &&
           (!is_for_keys(node) || node->severity != SEVERITY_DEADLOCK);
}

/* Chooses the chain to report. If it runs into a cycle, only the cycle is kept. */
static void choose_chain(struct wait_graph *graph)
{
    for (uint32_t i = 1; i <= graph->node_count; i++) {
        struct wait_node *node = &graph->nodes[i % graph->node_count];
        graph->start = explains_more(node, graph->start) ? node : graph->start;
    }
    struct wait_node *node = graph->start;
    for (; node != NULL && node->stage != ON_CHAIN; node = node->next) {
        node->stage = ON_CHAIN;
        graph->length++;
    }
    for (; node != NULL && graph->start != node; graph->start = graph->start->next) {
        graph->length--;
    }
}

static bool is_blocker(const struct wait_graph *graph, const struct wait_node *node, uint32_t rank)
{
    uint8_t flags = graph->states->flags[rank];
    const struct wait_node *other = wait_behind(graph, node, rank);
    if (other != NULL) {
        return node->next == other;
    }
    return node->next == NULL && node->severity == severity_of_end(node, flags) &&
           (node->stall != NULL || (flags & RANK_GONE) == 0);
}

void wait_graph_blockers(const struct wait_graph *graph, const struct wait_node *node,
                         struct ranks *ranks)
{
    const struct rank_states *states = graph->states;
    uint32_t places = is_for_keys(node) ? states->generation->size : count_places(node);
    for (uint32_t at = 0; at < places; at++) {
        int32_t rank = is_for_keys(node) ? (int32_t)at : missing_at(node, states->flags, at);
        if (rank >= 0 && is_blocker(graph, node, (uint32_t)rank)) {
            ranks_add(ranks, (uint32_t)rank);
        }
    }
    ranks_sort(ranks);
}

/* Blames the minority in a deadlock, because it has probably made the wrong call. */
static void blame_cycle(struct wait_graph *graph)
{
    uint64_t all = 0;
    for (int marking = 0; marking <= 1; marking++) {
        const struct wait_node *node = graph->start;
        for (uint32_t i = 0; i < graph->length; i++, node = node->next) {
            struct ranks ranks = {0};
            wait_graph_blockers(graph, node, &ranks);
            all += marking ? 0 : ranks.count;
            if (marking && (2 * (uint64_t)ranks.count <= all || ranks.count == all)) {
                RANKS_EACH (each, &ranks) {
                    graph->states->flags[each.rank] |= RANK_CULPRIT;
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
static void blame(struct wait_graph *graph)
{
    struct rank_states *states = graph->states;
    enum severity severity = graph->start != NULL ? graph->start->severity : SEVERITY_NONE;
    bool deadlock = severity == SEVERITY_DEADLOCK;
    if (severity < SEVERITY_DEADLOCK && (states->present & RANK_UNRESPONSIVE) == 0) {
        return;
    }
    /* If all who remain wait for keys, those were probably due from the ones who are gone. */
    bool all_await_keys = deadlock && is_for_keys(graph->start);
    unsigned telling = all_await_keys ? RANK_GONE : RANK_UNRESPONSIVE;
    for (uint32_t rank = 0; rank < states->generation->size; rank++) {
        uint8_t flags = states->flags[rank] & (uint8_t)~RANK_CULPRIT;
        states->flags[rank] = (flags & telling) != 0 ? flags | RANK_CULPRIT : flags;
    }
    if (deadlock) {
        blame_cycle(graph);
    }
    for (size_t i = 0; i < states->stalls.count; i++) {
        const struct stall *stall = &states->stalls.items[i];
        for (uint32_t at = 0; stall->kind == STALL_MISMATCH && at < stall->suspects.count; at++) {
            states->flags[stall->suspects.items[at]] |= RANK_CULPRIT;
        }
    }
}

bool wait_graph_build(struct wait_graph *graph, struct rank_states *states, struct arena *arena)
{
    const struct generation *generation = states->generation;
    size_t most_nodes = 1 + generation->channels_by_key.count + states->stalls.count;
    *graph = (struct wait_graph){
        .states = states,
        .nodes = arena_alloc(arena, most_nodes * sizeof *graph->nodes),
        .node_count = KEYS + 1,
        .node_of = arena_alloc(arena, generation->size * sizeof *graph->node_of),
    };
    if (graph->nodes == NULL || graph->node_of == NULL) {
        return false;
    }
    add_collectives(graph);
    add_stalls(graph);
    add_keys(graph);
    for (uint32_t i = 0; i < graph->node_count; i++) {
        if (graph->nodes[i].stage == UNSEEN) {
            search(graph, &graph->nodes[i]);
        }
    }
    choose_chain(graph);
    blame(graph);
    return true;
}
