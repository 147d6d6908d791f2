/* A watchdog that gives up at a deadline, when a member is lost or fails, or on an interruption. */
#pragma once

#include "backends/watchdog.h"
#include "sdk/group.h"

struct group_watchdog {
    struct watchdog base;
    muster_group *group;
    /* If not 0, members that share this nonce hear of each other's group_watchdog_report(). */
    uint64_t nonce;
    uint64_t checked_ms, asked_ms;
};

/* `deadline_ms` is from group_deadline(). */
struct group_watchdog group_watchdog_new(muster_group *group, const char *task,
                                         uint64_t deadline_ms, uint64_t nonce);

/*
 * Tells the members that may be waiting for the caller inside a library that it has failed. Returns
 * false if it has waited for the store in vain.
 */
bool group_watchdog_report(const struct group_watchdog *watchdog, const muster_error *cause);
