/* Times transfers on the library's own thread, so that no thread start or copy is counted. */
#pragma once

#include "backends/backend.h"

struct transfer_timing {
    uint32_t count;
    uint64_t shortest_ns; /* The result. */
};

/* Runs the operation's transfers one after another, `timing->count` times. */
muster_status timing_run(const struct backend *backend, struct driver *driver,
                         const struct operation *operation, struct watchdog *watchdog,
                         muster_error *error);
