/*
 * Follows a generation's waits back to the ranks that hold everyone up.
 *
 * The waits form a graph: one leads to another if a rank that it lacks is waiting in the other.
 * A path ends at ranks that wait for nothing or are in trouble, or else it runs in a cycle.
 */
#pragma once

#include "server/core/groups/channel.h"
#include "server/core/keys/key_wait.h"
#include "server/core/status/rank_states.h"

/* The worst thing that a wait leads to, from the mildest to the most severe. */
enum severity {
    SEVERITY_NONE,
    SEVERITY_ENTERED, /* Nobody is missing. On a GPU it may only be queued behind another wait. */
    SEVERITY_BUSY,
    SEVERITY_UNRESPONSIVE,
    SEVERITY_DEADLOCK,
    SEVERITY_MISMATCH
};

struct wait_node {
    /* One of these two is set, or neither in the node that stands for all waits on keys. */
    const struct instance *instance;
    const struct stall *stall;
    uint64_t since_ms;
    enum severity severity;
    /* The next wait on the path to the worst end. NULL if the path ends here. */
    struct wait_node *next;

    /* These belong to the depth-first search, which keeps its stack in the nodes. */
    struct wait_node *caller;
    uint32_t cursor;
    enum {
        UNSEEN,
        ON_PATH,
        SEARCHED,
        ON_CHAIN
    } stage;
};

static inline bool is_for_keys(const struct wait_node *node)
{
    return node->instance == NULL && node->stall == NULL;
}

struct wait_graph {
    struct rank_states *states;
    struct wait_node *nodes;
    uint32_t node_count;
    uint32_t *node_of; /* For each waiting rank, the index of its node. */
    const struct waiter *oldest_waiter;

    /* The worst wait, or NULL if nobody waits, and the length of its chain or cycle. */
    struct wait_node *start;
    uint32_t length;
};

/*
 * Builds and searches the graph in `arena`, and marks the waiting ranks and the culprits in
 * `states`. Returns false if out of memory.
 */
bool wait_graph_build(struct wait_graph *graph, struct rank_states *states, struct arena *arena);

/* Adds, ascending, the ranks through which the wait leads to the next, or at which it ends. */
void wait_graph_blockers(const struct wait_graph *graph, const struct wait_node *node,
                         struct ranks *ranks);
