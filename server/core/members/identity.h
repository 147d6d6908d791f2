/* Decides whether a claim is of the same job as others under its name, or of an earlier run. */
#pragma once

#include "server/core/members/claim.h"

struct generation;

/* Whether its strings are short enough to keep. */
bool identity_fits(const Wire__Identity *identity);

/* One allocation, of identity_size() bytes, that the caller frees. NULL without memory. */
Wire__Identity *identity_copy(const Wire__Identity *identity);
size_t identity_size(const Wire__Identity *identity);

/* Compares a newcomer with a job's members, one at a time. Start one with the first two fields. */
struct comparison {
    const struct claim *newcomer;
    bool formed; /* The members have been a world already. */

    /* The first member, and the first of which each of these holds. */
    const struct claim *first, *same_role, *same_job, *same_step, *whole_job, *whole_step;
};

/* Returns whether further members could still change the result. */
bool comparison_add(struct comparison *comparison, const struct claim *member);

/* Whether the newcomer is of the members' job. If not, `why` shows both sides. */
bool comparison_admits(const struct comparison *comparison, struct text *why);

/* The same for a newer attempt, which may differ in more. */
bool identity_may_supersede(const struct claim *member, const struct claim *newcomer,
                            struct text *why);

/* Whether both run in one scheduler job, and so can compare how often that was requeued. */
bool identity_same_scheduler_job(const struct claim *a, const struct claim *b);

bool identity_same_process(const struct claim *a, const struct claim *b);

/* Whether the launcher was a member of `generation`, and is joining again. */
bool identity_is_returning(const struct generation *generation, const struct claim *claim);

/* Whether `next`, which is no restart of `last`, finds the keys that the job has kept. */
bool identity_keeps_keys(const struct generation *last, const struct generation *next);
