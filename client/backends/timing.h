/* Timing transfers next to the library, so that no thread's start and no copy counts. */
#pragma once

#include "backends/backend.h"

struct transfer_timing {
    uint32_t count;
    uint64_t shortest_ns; /* The result. */
};

/* Runs the operation's transfers one after another, once for each of its trials. */
muster_status timing_run(const struct backend *backend, struct driver *driver,
                         const struct operation *operation, struct watchdog *watchdog,
                         muster_error *error);
