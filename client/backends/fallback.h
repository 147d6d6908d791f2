/* Decides whether "auto" may go on without the library for a node's GPUs. */
#pragma once

#include "backends/backend.h"

/*
 * Call it when `backend` cannot use a GPU, for the reason `why`. Fails with MUSTER_UNSUPPORTED if
 * the node has a GPU for each rank, or a driver that fails.
 */
muster_status fallback_check(const struct backend *backend, const struct comm_options *options,
                             const char *why, muster_error *error);
