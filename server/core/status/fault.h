/*
 * Finds the ranks to blame for a generation's failure when one of PyTorch's collectives has failed.
 */
#pragma once

#include "server/core/status/rank_states.h"

/* Fills in the inspection's `culprits`, `cause` and `detail`, from its `diagnosis`. */
void fault_describe(struct arena *arena, const struct rank_states *states,
                    Wire__Inspection *inspection);
