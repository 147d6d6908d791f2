/* Decides whether a claim may wait in a job's lobby: by its attempt, its identity and its terms. */
#pragma once

#include "server/core/job.h"

/* Each that returns false gives the answer in `refusal`, which is NULL without memory. */

/* A newer attempt fences the job's current one, and an older one is refused. */
bool admission_settle_attempt(struct job *job, const struct claim *claim,
                              const uint64_t attempt[ATTEMPT_PARTS], struct outcome **refusal);

/* False if the running generation has ended or is not heard, so that the claim is the next run's.
 */
bool admission_finds_run(const struct job *job, const struct claim *claim);

/* Whether it is of the job that is running, as a member or a spare. */
bool admission_fits_run(const struct job *job, const struct claim *claim, struct outcome **refusal);

/* Whether it fits that job, if it is found, and the claims that wait. It may lose its pin. */
bool admission_allows(struct job *job, struct claim *claim, struct outcome **refusal);

/* Keeps the launcher of an evicted claim from coming back. */
void admission_bar(struct job *job, const struct claim *claim);
