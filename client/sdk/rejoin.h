/* For bindings, which free a world in their own time. */
#pragma once

#include "muster/muster.h"

/* muster_rejoin(), but the caller leaves the old world. */
muster_status world_join_next(const muster_group *old, int64_t timeout_ms, muster_group **next,
                              muster_error *error);
