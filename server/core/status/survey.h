/* The condition of every rank at one moment, in a byte each, so that status can scan it often. */
#pragma once

#include "server/core/status/stalls.h"

/* These rise in importance. A rank's condition is its highest flag other than RANK_CULPRIT. */
enum trait {
    TRAIT_WAITING = 1 << 0,
    TRAIT_UNCONNECTED = 1 << 1,
    TRAIT_STOPPED = 1 << 2,
    TRAIT_SILENT = 1 << 3,
    TRAIT_DISCONNECTED = 1 << 4,
    TRAIT_LEFT = 1 << 5,
    TRAIT_LOST = 1 << 6,
    TRAIT_CULPRIT = 1 << 7,

    TRAITS_OF_TROUBLE = TRAIT_STOPPED | TRAIT_SILENT | TRAIT_DISCONNECTED,
    TRAITS_OF_THE_GONE = TRAIT_LEFT | TRAIT_LOST,
};

enum {
    CONDITIONS = 8
};

struct survey {
    struct generation *generation;
    uint8_t *traits; /* Indexed by rank. inquest_hold() adds RANK_WAITING and RANK_CULPRIT. */
    uint8_t present; /* The union of all ranks' flags, except those two. */
    struct stalls stalls;
    bool shows_stacks; /* Whoever asks may see source lines. */
};

/* Takes a snapshot of the ranks' states, which lives in `arena`. Returns false if out of memory. */
bool survey_take(struct survey *survey, struct generation *generation, bool shows_stacks,
                 struct arena *arena);

/*
 * Adds, ascending, the ranks that have any of the flags, or if not `having`, those that have none.
 */
void survey_collect(const struct survey *survey, unsigned traits, bool having, struct ranks *ranks);

/* Returns 0 for a busy rank, and else one more than the bit number of its condition. */
static inline unsigned condition_in(uint8_t traits)
{
    return 31U - (unsigned)__builtin_clz((traits & ~(unsigned)TRAIT_CULPRIT) << 1 | 1U);
}

const char *condition_name(unsigned condition);
