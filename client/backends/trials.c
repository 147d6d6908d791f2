#include "backends/trials.h"

#include "base/clock.h"

muster_status trials_run(const struct backend *backend, struct driver *driver,
                         const struct operation *operation, struct watchdog *watchdog,
                         muster_error *error)
{
    struct trials *trials = operation->trials;
    struct operation step = *operation;
    step.transfer_count = 1;
    trials->shortest_ns = UINT64_MAX;
    muster_status status = MUSTER_OK;
    for (uint32_t trial = 0; trial < trials->count && status == MUSTER_OK; trial++) {
        uint64_t began_ns = clock_now_ns();
        for (size_t i = 0; i < operation->transfer_count && status == MUSTER_OK; i++) {
            step.transfers = &operation->transfers[i];
            watchdog->started_ms = 0; /* Each wait spins before it sleeps. */
            status = backend->run(driver, &step, watchdog, error);
        }
        uint64_t took_ns = clock_now_ns() - began_ns;
        trials->shortest_ns = MIN(trials->shortest_ns, took_ns);
    }
    return status;
}
