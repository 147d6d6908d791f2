/* What backends need of a group beyond the public API. The SDK provides it. */
#pragma once

#include <stdatomic.h>

#include "muster/muster.h"

/*
 * Turns a caller's timeout, which may be MUSTER_DEFAULT_TIMEOUT, into a time on the job's clock,
 * and back. That clock stands still while an operator holds the job.
 */
uint64_t group_deadline(const muster_group *group, int64_t timeout_ms);
uint32_t group_left_ms(const muster_group *group, uint64_t deadline_ms);

/* Asks muster_config.interrupted. For loops that poll a collective library. */
bool group_is_interrupted(const muster_group *group);

/* muster_allgather(), interrupted once another thread sets `*cancel`, which may be NULL. */
muster_status group_allgather(muster_group *group, const char *name, muster_view data,
                              int64_t timeout_ms, const atomic_bool *cancel, muster_list *received,
                              muster_error *error);
