/*
 * Decides whether a participant may join a job's wait list, by its attempt, its identity and its
 * settings.
 */
#pragma once

#include "server/core/job.h"

/*
 * A function that refuses a participant sets `refusal` to the answer, or to NULL if out of memory.
 */

/* A newer attempt fences the job's current one, and an older one is refused. */
bool admission_settle_attempt(struct job *job, const struct participant *participant,
                              const uint64_t attempt[ATTEMPT_PARTS], struct outcome **refusal);

/*
 * Returns whether the participant does not fit the job's last generation, but that was preempted.
 * Its run may be ending, so hearing its members proves nothing until one of them joins again.
 */
bool admission_awaits_end(const struct job *job, const struct participant *participant);

/*
 * Returns false if the participant belongs to the next run: the current one has ended or is not
 * heard, or the participant awaits its end.
 */
bool admission_finds_run(const struct job *job, const struct participant *participant);

/* Returns whether the participant belongs to the running job, as a member or a spare. */
bool admission_fits_run(const struct job *job, const struct participant *participant,
                        struct outcome **refusal);

/*
 * Returns whether the participant fits the current run, if any, and those on the wait list. It may
 * lose its pin.
 */
bool admission_allows(struct job *job, struct participant *participant, struct outcome **refusal);

/* Keeps the launcher of an evicted participant from coming back. */
void admission_bar(struct job *job, const struct participant *participant);
