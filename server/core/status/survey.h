/* The condition of every rank at one moment, in a byte each, so that status can scan it often. */
#pragma once

#include "server/core/status/stalls.h"

/* In rising order of importance: a rank's condition is the highest but CULPRIT that it has. */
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
    uint8_t *traits; /* By rank. inquest_hold() adds WAITING and CULPRIT. */
    uint8_t present; /* The other traits that some rank has. */
    struct stalls stalls;
    bool shows_stacks; /* Whoever asks may see source lines. */
};

/* The traits live in `arena`. False without memory. */
bool survey_take(struct survey *survey, struct generation *generation, bool shows_stacks,
                 struct arena *arena);

/* Adds, ascending, the ranks that have any of the traits, or else those that have none. */
void survey_collect(const struct survey *survey, unsigned traits, bool having, struct ranks *ranks);

/* 0 for a busy rank, and else one more than the number of the bit. */
static inline unsigned condition_in(uint8_t traits)
{
    return 31U - (unsigned)__builtin_clz((traits & ~(unsigned)TRAIT_CULPRIT) << 1 | 1U);
}

const char *condition_name(unsigned condition);
