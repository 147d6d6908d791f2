/* Workers that outlive their generation, and take the same ranks in the next. */
#pragma once

#include "server/core/members/generation.h"

/* What a launcher's join says of them. */
struct survivors {
    uint32_t number, rank, world_size;
    struct ranks ranks;
    char whole_restart[];
};

/* NULL without memory. */
struct survivors *survivors_new(const Wire__Survivors *told);
void survivors_free(struct survivors *survivors); /* Accepts NULL. */

/* For a generation that is forming. */
struct replacement {
    bool has_survivors;
    struct ranks replaced;     /* The other ranks. The caller frees them. */
    struct text whole_restart; /* Why none may, although some wait. */
};

void replacement_plan(const struct generation *generation, struct replacement *replacement);

bool replacement_keeps(const struct replacement *replacement, const struct generation *generation,
                       const struct claim *claim);
