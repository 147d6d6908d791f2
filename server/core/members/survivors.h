/* Workers that outlive their generation, and take the same ranks in the next. */
#pragma once

#include "server/core/members/generation.h"

/* The survivors that a launcher's join reports. */
struct survivors {
    uint32_t number, rank, world_size;
    struct ranks ranks;
    char whole_restart[];
};

/* Returns NULL if out of memory. */
struct survivors *survivors_new(const Wire__Survivors *told);
void survivors_free(struct survivors *survivors); /* Accepts NULL. */

/* Which ranks of a forming generation survive, and which are replaced. */
struct survivor_plan {
    bool has_survivors;
    struct ranks replaced;     /* The ranks that start anew. The caller frees them. */
    struct text whole_restart; /* Why no survivor may stay although there are some, or empty. */
};

void replacement_plan(const struct generation *generation, struct survivor_plan *replacement);

bool replacement_keeps(const struct survivor_plan *replacement, const struct generation *generation,
                       const struct participant *participant);
