/* Workers' stacks, as replies show them. */
#pragma once

#include "server/core/members/generation.h"

/* Of the first of `ranks` that has given one. NULL if none has. */
Wire__Stack *stacks_first(struct arena *arena, const struct generation *generation,
                          const struct ranks *ranks, uint64_t wait_began_ms);

/* Adds each distinct stack of `ranks` once, rarest first. A rank without one says why. */
void stacks_group(struct arena *arena, const struct generation *generation,
                  const struct ranks *ranks, Wire__Inspection *inspection);
