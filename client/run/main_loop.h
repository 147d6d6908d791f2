/*
 * The launcher's event loop runs the agent, handles signals, and at the end waits for the private
 * store and the last output.
 */
#pragma once

#include "run/store/store.h"
#include "run/workers/keeper.h"

/* Returns the exit code, once the workers and the private store are gone. */
int main_loop_run(const struct launch *launch, struct keeper *keeper, struct store *store);
