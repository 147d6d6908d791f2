/* The condition of every rank at one moment, in a byte each, so that status can scan it often. */
#pragma once

#include "server/core/status/stalls.h"

/* These rise in importance. A rank's condition is its highest flag other than RANK_CULPRIT. */
enum rank_flag {
    RANK_WAITING = 1 << 0,
    RANK_UNCONNECTED = 1 << 1,
    RANK_STOPPED = 1 << 2,
    RANK_SILENT = 1 << 3,
    RANK_DISCONNECTED = 1 << 4,
    RANK_LEFT = 1 << 5,
    RANK_LOST = 1 << 6,
    RANK_CULPRIT = 1 << 7,

    RANK_UNRESPONSIVE = RANK_STOPPED | RANK_SILENT | RANK_DISCONNECTED,
    RANK_GONE = RANK_LEFT | RANK_LOST,
};

enum {
    CONDITIONS = 8
};

struct rank_states {
    struct generation *generation;
    uint8_t *flags;  /* Indexed by rank. wait_graph_build() adds RANK_WAITING and RANK_CULPRIT. */
    uint8_t present; /* The union of all ranks' flags, except those two. */
    struct stalls stalls;
    bool shows_stacks; /* Whoever asks may see source lines. */
};

/* Takes a snapshot of the ranks' states, which lives in `arena`. Returns false if out of memory. */
bool rank_states_take(struct rank_states *states, struct generation *generation, bool shows_stacks,
                      struct arena *arena);

/*
 * Adds, ascending, the ranks that have any of the flags, or if not `having`, those that have none.
 */
void rank_states_collect(const struct rank_states *states, unsigned flags, bool having,
                         struct ranks *ranks);

/* Returns 0 for a busy rank, and else one more than the bit number of its condition. */
static inline unsigned condition_in(uint8_t flags)
{
    return 31U - (unsigned)__builtin_clz((flags & ~(unsigned)RANK_CULPRIT) << 1 | 1U);
}

const char *condition_name(unsigned condition);
