/* The launcher's life: join, run a generation's workers, follow the store's verdict, and again. */
#pragma once

#include "run/store/store.h"
#include "run/workers/keeper.h"

/* Returns the exit code, once the workers and the private store are gone. */
int node_run(const struct launch *launch, struct keeper *keeper, struct store *store);
