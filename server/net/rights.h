/* What a client may do, and what each request takes. */
#pragma once

#include "base/text.h"
#include "proto/message.h"
#include "proto/token.h"

/* Each includes those before it. */
enum right {
    RIGHT_NONE,
    RIGHT_READ,
    RIGHT_WRITE,
    RIGHT_ADMIN
};

struct grant {
    enum right right;
    char job[TOKEN_LONGEST_JOB + 1]; /* Empty for an admin, who reaches every job. */
};

/*
 * Whether the grant allows the request. One with a field called `job` must name the grant's job
 * there. If it names none, meaning all, it is changed to, and then borrows the grant's name.
 */
bool grant_allows(const struct grant *grant, Wire__Request *request, struct text *why);
