/* Times repeated transfers, and keeps the shortest. */
#include "backends/timing.h"

#include "base/clock.h"

muster_status timing_run(const struct backend *backend, struct driver *driver,
                         const struct operation *operation, struct watchdog *watchdog,
                         muster_error *error)
{
    struct transfer_timing *timing = operation->timing;
    struct operation step = *operation;
    step.transfer_count = 1;
    timing->shortest_ns = UINT64_MAX;
    muster_status status = MUSTER_OK;
    for (uint32_t repeat = 0; repeat < timing->count && status == MUSTER_OK; repeat++) {
        uint64_t began_ns = clock_now_ns();
        for (size_t i = 0; i < operation->transfer_count && status == MUSTER_OK; i++) {
            step.transfers = &operation->transfers[i];
            watchdog->started_ms = 0; /* Each wait spins before it sleeps. */
            status = backend->run(driver, &step, watchdog, error);
        }
        uint64_t took_ns = clock_now_ns() - began_ns;
        timing->shortest_ns = MIN(timing->shortest_ns, took_ns);
    }
    return status;
}
