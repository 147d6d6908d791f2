/*
 * The clock of a job's deadlines, which stands still while an operator holds the job. One thread
 * sets it, and any may read it. Start one with `= {0}`.
 */
#pragma once

#include <stdatomic.h>

#include "base/clock.h"

struct job_clock {
    _Atomic uint64_t stopped_at_ms; /* The clock's reading during the latest hold. */
    _Atomic uint64_t behind_ms;     /* How far it is behind the monotonic clock after that hold. */
};

static inline uint64_t job_clock_now_ms(const struct job_clock *clock)
{
    uint64_t behind_ms = clock->behind_ms;
    uint64_t stopped_at_ms = clock->stopped_at_ms;
    uint64_t now_ms = clock_now_ms();
    return now_ms > stopped_at_ms + behind_ms ? now_ms - behind_ms : stopped_at_ms;
}

/* Returns how much longer the clock stands still. */
static inline uint32_t job_clock_hold_ms(const struct job_clock *clock)
{
    uint64_t until_ms = clock->stopped_at_ms + clock->behind_ms;
    return until_ms > 0 ? clock_left_ms(until_ms) : 0;
}

/* Replaces the hold. With 0 the clock goes on from where it stood. */
static inline void job_clock_hold(struct job_clock *clock, uint32_t ms)
{
    uint64_t shown_ms = job_clock_now_ms(clock);
    clock->stopped_at_ms = shown_ms;
    clock->behind_ms = clock_now_ms() + ms - shown_ms;
}
