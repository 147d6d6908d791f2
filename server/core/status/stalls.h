/* Finds the PyTorch collectives that are stalled, from the workers' samples. */
#pragma once

#include "server/core/members/generation.h"

enum stall_kind {
    STALL_MISSING,  /* Some members have not entered it. */
    STALL_MISMATCH, /* They have entered different operations or sizes. */
    STALL_ENTERED,  /* All have entered it. */
};

struct rank_array {
    uint32_t *items; /* Ascending. */
    uint32_t count;
};

struct stall {
    enum stall_kind kind;
    /*
     * What most of the waiting ranks have entered. NULL for the one stall that stands for all sends
     * and receives.
     */
    const Wire__GroupPosition *position;
    /* In a mismatch, what the first differing rank has entered. */
    const Wire__GroupPosition *odd_position;
    const char *operation;
    uint64_t since_ms;
    struct rank_array waiting;
    struct rank_array suspects; /* Those that are missing, or that differ from most. */
};

struct stalls {
    struct stall *items;
    size_t count;
};

/* Returns the generation's stalls, which live in `arena`. */
struct stalls stalls_find(const struct generation *generation, struct arena *arena);

/*
 * Returns whether the waits are so young that the ranks which have yet to enter them may only be a
 * moment behind. What those enter can show who differs.
 */
bool stalls_may_gain_members(const struct generation *generation);

/* Returns whether a waiting rank can do nothing else meanwhile. */
bool stall_blocks(const struct stall *stall, const struct generation *generation, uint32_t rank);

struct phrase phrase_stall(const struct stall *stall);
#define STALL(stall) (phrase_stall(stall).chars) /* all_reduce 41 of group "dp" */

/* Adds what follows "has waited 20 s". `suspects` are some of the stall's. */
void stall_add_reason(const struct stall *stall, const struct generation *generation,
                      const struct ranks *suspects, struct text *text);
