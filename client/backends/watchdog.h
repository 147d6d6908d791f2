/* Tells a loop that waits on a collective library when to give up. */
#pragma once

#include <stdatomic.h>

#include "backends/group.h"
#include "common/error.h"

struct watchdog {
    muster_group *group;  /* NULL on a thread that may outlive it; only `cancelled` counts then. */
    const char *task;     /* For messages: "opening group tp[3]". */
    uint64_t deadline_ms; /* From group_deadline(). */
    const atomic_bool *cancelled;
    /* If not 0, members that share this token hear of each other's watchdog_report(). */
    uint64_t token;

    uint64_t started_ms, checked_ms, asked_ms;
};

muster_status watchdog_check(struct watchdog *watchdog, muster_error *error);

/* The same after giving way to other threads, for longer as the wait goes on. */
muster_status watchdog_pause(struct watchdog *watchdog, muster_error *error);

/* Tells the members that may be waiting for the caller inside a library that it has failed. */
void watchdog_report(const struct watchdog *watchdog, const muster_error *cause);
