/* Describes workers' stacks for replies. */
#pragma once

#include "server/core/members/generation.h"

/* Returns the stack of the first of `ranks` that has one, or NULL. */
Wire__Stack *stacks_first(struct arena *arena, const struct generation *generation,
                          const struct ranks *ranks, uint64_t wait_began_ms);

/* Adds each distinct stack of `ranks` once, rarest first. A rank without one says why. */
void stacks_group(struct arena *arena, const struct generation *generation,
                  const struct ranks *ranks, Wire__Inspection *inspection);
