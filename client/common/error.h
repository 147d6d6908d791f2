/* Fills in a muster_error. Every function accepts a NULL error. */
#pragma once

#include "base/ranks.h"
#include "muster/types.h"

muster_status error_set(muster_error *error, muster_status status, const char *format, ...)
    PRINTF_LIKE(3, 4);
muster_status error_copy(muster_error *error, const muster_error *from);

/* Names the world ranks at fault in an error that is already set. */
void error_blame(muster_error *error, const struct ranks *ranks);

/* It is inline so that the static analyzer sees that it never returns MUSTER_OK. */
static inline muster_status error_no_memory(muster_error *error)
{
    error_set(error, MUSTER_NO_MEMORY, "this process is out of memory");
    return MUSTER_NO_MEMORY;
}
