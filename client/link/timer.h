/* Starts a libevent timer in a way that cannot fail. */
#pragma once

#include <event2/event.h>
#include <event2/event_struct.h>

#include "base/clock.h"

/* Starts or restarts the timer. Without memory for that it fires at once, rather than never. */
static inline void timer_start(struct event *timer, uint32_t ms)
{
    struct timeval wait = clock_timeval(ms);
    if (evtimer_add(timer, &wait) != 0) {
        event_active(timer, EV_TIMEOUT, 0);
    }
}
