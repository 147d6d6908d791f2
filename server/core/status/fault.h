/* Whom a generation should fail in the name of, when one of PyTorch's collectives has. */
#pragma once

#include "server/core/status/survey.h"

/* Fills in the inspection's `culprits`, `cause` and `detail`, from its `diagnosis`. */
void fault_describe(struct arena *arena, const struct survey *survey, Wire__Inspection *inspection);
