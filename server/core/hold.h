/*
 * An operator's hold on a job. A lease or deadline that falls due meanwhile is passed over, and
 * when the hold ends, every one of them starts over in full.
 */
#pragma once

#include "server/core/timer.h"

struct job;

struct hold {
    uint32_t ms; /* As it was given, or 0. After a restart of the store, it too starts over. */
    struct timer end;
};

/* Replaces any earlier hold, and tells the job's clients. 0 releases the job. */
void hold_set(struct job *job, uint32_t ms);

/* The run that was held is over. Its hold ends with the next turn of the timers. */
void hold_lapse(struct job *job);

/* For a job that is being loaded. */
void hold_restore(struct job *job, uint32_t ms);

/* 0 if `job` is not held, or is NULL. */
uint32_t hold_left_ms(const struct job *job);

/* A request with no time at all to wait is no deadline that could be suspended. */
static inline bool hold_suspends(const struct job *job, uint32_t timeout_ms)
{
    return timeout_ms > 0 && hold_left_ms(job) > 0;
}
