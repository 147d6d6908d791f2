/*
 * In the keeper, stops every worker and its descendants once their fencing deadline has passed. The
 * launcher cannot be trusted with this, as it may be the one that hangs.
 */
#pragma once

#include "run/workers/signal_targets.h"

/* Start one with `until_ms` at UINT64_MAX. */
struct pause {
    uint64_t until_ms; /* The deadline, by clock_now_ms(). */
    /* The processes that we stopped. A user or debugger may have stopped others. */
    struct pids stopped;
};

bool pause_is_on(const struct pause *pause);

/* Stops or continues processes, as the deadline says. Returns a timeout for poll(). */
int pause_enforce(struct pause *pause);
