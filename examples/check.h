/* What the examples do about a failure: say why, and stop. */
#pragma once

#include <muster/muster.h>
#include <stdio.h>
#include <stdlib.h>

static inline void check(muster_status status, const muster_error *error)
{
    if (status != MUSTER_OK) {
        fprintf(stderr, "%s: %s\n", muster_status_name(status), error->message);
        exit(EXIT_FAILURE);
    }
}
