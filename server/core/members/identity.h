/*
 * Decides whether a participant is of the same job as others under its name, or of an earlier run.
 */
#pragma once

#include "server/core/members/participant.h"

struct generation;

/* Returns whether the identity's strings are short enough to keep. */
bool identity_fits(const Wire__Identity *identity);

/*
 * Copies the identity into one allocation of identity_size() bytes, which the caller frees. Returns
 * NULL if out of memory.
 */
Wire__Identity *identity_copy(const Wire__Identity *identity);
size_t identity_size(const Wire__Identity *identity);

/*
 * Compares a newcomer with a job's members, one at a time. Initialise it with the first two fields.
 */
struct comparison {
    const struct participant *newcomer;
    bool formed; /* The members have been a world already. */

    /* The first member, and the first member for which each of these conditions holds. */
    const struct participant *first, *same_role, *same_job, *same_step, *whole_job, *whole_step;
};

/* Returns whether further members could still change the result. */
bool comparison_add(struct comparison *comparison, const struct participant *member);

/* Returns whether the newcomer is of the members' job. If not, `why` shows both sides. */
bool comparison_admits(const struct comparison *comparison, struct text *why);

/*
 * Returns whether a newer attempt may replace the member's job. It may differ in more ways than a
 * newcomer may.
 */
bool identity_may_supersede(const struct participant *member, const struct participant *newcomer,
                            struct text *why);

/* Returns whether both run in one scheduler job, and so can compare how often that was requeued. */
bool identity_same_scheduler_job(const struct participant *a, const struct participant *b);

bool identity_same_process(const struct participant *a, const struct participant *b);

/* Returns whether the launcher was a member of `generation`, and is joining again. */
bool identity_is_returning(const struct generation *generation,
                           const struct participant *participant);

/*
 * Returns whether `next`, which is not a restart of `last`, may see the keys that the job has kept.
 */
bool identity_keeps_keys(const struct generation *last, const struct generation *next);
