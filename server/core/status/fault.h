/*
 * Finds the ranks to blame for a generation's failure when one of PyTorch's collectives has failed.
 */
#pragma once

#include "server/core/status/survey.h"

/* Fills in the inspection's `culprits`, `cause` and `detail`, from its `diagnosis`. */
void fault_describe(struct arena *arena, const struct survey *survey, Wire__Inspection *inspection);
