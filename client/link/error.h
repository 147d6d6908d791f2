/* Filling a muster_error. Every function accepts NULL for it and returns the status. */
#pragma once

#include "muster/types.h"
#include "proto/message.h"

muster_status error_set(muster_error *error, muster_status status, const char *format, ...)
    PRINTF_LIKE(3, 4);
muster_status error_no_memory(muster_error *error);
muster_status error_copy(muster_error *error, const muster_error *from);

/* MUSTER_OK if `wire` is NULL. */
muster_status error_from_wire(muster_error *error, const Wire__Error *wire);

/* Names the world ranks at fault in an error that is already set. */
void error_blame(muster_error *error, const struct ranks *ranks);
