/* What a client may do, and in which job. */
#pragma once

#include "base/text.h"
#include "proto/operation.h"
#include "proto/token.h"

struct grant {
    enum right right;
    char job[TOKEN_LONGEST_JOB + 1]; /* Empty for an admin, who reaches every job. */
};

/*
 * Whether the grant allows the request. One with a field called `job` must name the grant's job
 * there. If it names none, meaning all, it is changed to, and then borrows the grant's name.
 * A reader's status is changed to leave out stacks.
 */
bool grant_allows(const struct grant *grant, Wire__Request *request, struct text *why);
