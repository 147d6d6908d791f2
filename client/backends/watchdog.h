/* Tells a loop that waits on a collective library when to give up. */
#pragma once

#include <stdatomic.h>

#include "common/error.h"

struct watchdog {
    const char *task;     /* For messages: "opening group tp[3]". */
    uint64_t deadline_ms; /* On a clock that `check` knows. */
    const atomic_bool *cancelled;
    /* The owner's further reasons to give up. NULL on a thread that may outlive the owner. */
    muster_status (*check)(struct watchdog *watchdog, uint64_t now_ms, muster_error *error);

    uint64_t started_ms;
};

/* Returns a watchdog that only times out. */
struct watchdog watchdog_for(const char *task, uint32_t ms);

muster_status watchdog_check(struct watchdog *watchdog, muster_error *error);

/*
 * Like watchdog_check(), but first yields the CPU, or sleeps once the wait has gone on for a while.
 */
muster_status watchdog_pause(struct watchdog *watchdog, muster_error *error);
