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
 * Whether the grant allows the request. If the operation has a field called `job`, that must name
 * the grant's job. An empty one would mean all jobs, so it is pointed at the grant's name. A
 * read-only client's status query is changed to leave out stacks.
 */
bool grant_allows(const struct grant *grant, Wire__Request *request, struct text *why);
