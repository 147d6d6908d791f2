/*
 * In the keeper: stops every worker and its descendants once their permit to run has lapsed. The
 * launcher cannot be trusted with this, as it may be the one that hangs.
 */
#pragma once

#include "run/workers/signal_targets.h"

/* Start one with `until_ms` at UINT64_MAX. */
struct pause {
    uint64_t until_ms;   /* Of the permit, by clock_now_ms(). */
    struct pids stopped; /* By us. A user or a debugger may have stopped others. */
};

bool pause_is_on(const struct pause *pause);

/* Stops or continues processes, as the permit says. Returns for how long that holds, for poll(). */
int pause_enforce(struct pause *pause);
