/* Deadlines in an intrusive pairing heap: setting one allocates nothing, so it cannot fail. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Initialise it with only `fire` set. */
struct timer {
    void (*fire)(struct timer *timer);
    uint64_t due_ms;
    struct timer *child, *sibling;
    struct timer **slot; /* What points at this timer; NULL while it is not set. */
};

struct timers {
    struct timer *first;
};

static inline bool timer_is_set(const struct timer *timer)
{
    return timer->slot != NULL;
}

/* Both accept a timer in either state. */
void timer_set(struct timers *timers, struct timer *timer, uint64_t due_ms);
void timer_cancel(struct timers *timers, struct timer *timer);

/* Fires, earliest first, every timer that is due, including those set meanwhile. */
void timers_fire(struct timers *timers, uint64_t now_ms);
