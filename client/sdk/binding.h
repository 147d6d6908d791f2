/* What a language binding needs of the SDK besides its public API. */
#pragma once

#include "muster/muster.h"

/* The collectives with which calls on communicators begin. */
#define COMM_OPEN_NAME "communicator"
#define COMM_SPLIT_NAME "library split"
#define COMM_SHRINK_NAME "library shrink"
#define COMM_CHECK_NAME "communicator check"
#define PROFILE_NAME "profile"

/*
 * Arrives at the collective `name` only to fail it for every member, so that a local failure leaves
 * no peer waiting. A binding does this for an argument that never reaches the library. Copies
 * `cause` to `error` and returns its status.
 */
muster_status group_fail_collective(muster_group *group, const char *name,
                                    const muster_error *cause, muster_error *error);

/*
 * These do the same for muster_comm_open(), muster_comm_pair() and muster_group_create(). They skip
 * ranks that are out of range. The first two do nothing if the communicator is already open,
 * because opening it again starts no collective.
 */
void group_fail_comm_open(muster_group *group, const muster_error *cause);
void group_fail_comm_pair(muster_group *group, int peer, const muster_error *cause);
void group_fail_create(muster_group *parent, const char *name, const int *ranks, size_t count,
                       const muster_error *cause);

/* Like muster_rejoin(), but keeps the old world, which the binding leaves when it is ready. */
muster_status world_join_next(const muster_group *old, int64_t timeout_ms, muster_group **next,
                              muster_error *error);
