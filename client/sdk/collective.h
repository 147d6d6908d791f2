/* One rank's arrival at a collective, for the files that define the kinds. */
#pragma once

#include "sdk/world.h"

/* The store takes news of a failure at once. This only bounds the wait for a store that is away. */
enum {
    FAILURE_TIMEOUT_MS = 5000
};

/* The caller adds what its kind needs. A NULL name stands for `default_name`. */
Wire__Arrive collective_start(Wire__Arrive__Kind kind, const char *name, const char *default_name);

/* Adds the group and the caller's rank, then sends it and waits. */
muster_status collective_run(muster_group *group, const Wire__Arrive *arrive, uint32_t timeout_ms,
                             reply_reader *reader, void *out, muster_error *error);

/* Fails the collective for a bad argument, as group_fail_collective() does, with this message. */
muster_status collective_refuse(muster_group *group, const Wire__Arrive *arrive,
                                muster_status status, muster_error *error, const char *format, ...)
    PRINTF_LIKE(5, 6);

static inline uint32_t collective_timeout(const muster_group *group, int64_t timeout_ms)
{
    return timeout_or(timeout_ms, group->world->timeout_ms);
}
