/* Checks a wait's deadline and cancellation, and paces its polling. */
#include "backends/watchdog.h"

#include <sched.h>

#include "base/clock.h"

enum {
    SPIN_MS = 2
};

static muster_status check_time(struct watchdog *watchdog, uint64_t now_ms, muster_error *error)
{
    return now_ms < watchdog->deadline_ms
               ? MUSTER_OK
               : error_set(error, MUSTER_TIMEOUT, "timed out while %s", watchdog->task);
}

struct watchdog watchdog_for(const char *task, uint32_t ms)
{
    return (struct watchdog){.task = task, .deadline_ms = clock_now_ms() + ms, .check = check_time};
}

muster_status watchdog_check(struct watchdog *watchdog, muster_error *error)
{
    uint64_t now_ms = clock_now_ms();
    if (watchdog->started_ms == 0) {
        watchdog->started_ms = now_ms;
    }
    if (watchdog->cancelled != NULL && atomic_load(watchdog->cancelled)) {
        return error_set(error, MUSTER_ABORTED, "the communicator was aborted while %s",
                         watchdog->task);
    }
    return watchdog->check != NULL ? watchdog->check(watchdog, now_ms, error) : MUSTER_OK;
}

muster_status watchdog_pause(struct watchdog *watchdog, muster_error *error)
{
    if (watchdog->started_ms == 0 || clock_now_ms() < watchdog->started_ms + SPIN_MS) {
        sched_yield();
    } else {
        nanosleep(&(struct timespec){.tv_nsec = 200L * 1000}, NULL);
    }
    return watchdog_check(watchdog, error);
}
