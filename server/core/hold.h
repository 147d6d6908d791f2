/*
 * An operator's hold on a job. No lease or deadline expires during a hold, and when it ends, they
 * all start over in full.
 */
#pragma once

#include "server/core/timer.h"

struct job;

struct hold {
    uint32_t ms; /* The whole length, or 0. The hold starts over after a restart of the store. */
    struct timer end;
};

/* Replaces any earlier hold, and tells the job's clients. 0 releases the job. */
void hold_set(struct job *job, uint32_t ms);

/* Ends the hold, when the timers next fire, because the run that was held is over. */
void hold_lapse(struct job *job);

/* Starts the hold without telling anybody, as when a job is loaded. */
void hold_restore(struct job *job, uint32_t ms);

/* Returns the time left, or 0 if `job` is NULL or not held. */
uint32_t hold_left_ms(const struct job *job);

/*
 * Returns whether a hold suspends this deadline. A timeout of 0 is a poll, and is never suspended.
 */
static inline bool hold_suspends(const struct job *job, uint32_t timeout_ms)
{
    return timeout_ms > 0 && hold_left_ms(job) > 0;
}
