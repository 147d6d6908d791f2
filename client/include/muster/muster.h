/**
 * Muster takes the workers of a training job from "processes started" to "communicators ready", and
 * says who is at fault when it cannot. These headers, for C11 and C++, are the API reference.
 *
 *     muster_group *world;
 *     muster_error error;
 *     if (muster_join(NULL, &world, &error) != MUSTER_OK) {
 *         fprintf(stderr, "%s\n", error.message);
 *     }
 *
 * These rules hold for every function, unless its comment says otherwise.
 *
 * Arguments:
 *
 * - They come in this order: the object, inputs, timeout, outputs, error.
 * - `error` may be NULL and is written only on failure. On failure, outputs are NULL, 0 or empty.
 * - A config starts from its initializer, which records its size. A later library gives its new
 *   fields their defaults, and an earlier one ignores those that it does not know.
 * - The name of a job, a host, a group or a collective has at most 255 bytes.
 *
 * Blocking:
 *
 * - `timeout_ms` bounds the whole call, reconnects included. MUSTER_DEFAULT_TIMEOUT takes the
 *   timeout of the config that was given at joining, as do calls without the argument.
 * - A deadline is put off while an operator holds the job.
 *
 * Threads:
 *
 * - Every function is thread-safe, but no call may use an object while it is being freed.
 * - In a forked child, calls on the parent's handles fail with MUSTER_INVALID, and freeing them
 *   does nothing.
 * - The library has no global state. It never prints, exits or changes signal handlers.
 *
 * Ownership:
 *
 * - Inputs are copied or used before the call returns.
 * - The comment of an output parameter says how to release it.
 * - A returned pointer, such as a name, is borrowed. It lasts as long as the object it came from.
 *
 * Statuses: a function that returns muster_status gives MUSTER_OK on success. Its comment lists its
 * own failures. Any call that reaches the store can also fail with these:
 *
 * - MUSTER_UNAVAILABLE: no store answered in time, or its disk is full. Nothing changed.
 * - MUSTER_OUTCOME_UNKNOWN: a change or a collective timed out while the store was out of reach.
 * - MUSTER_STATE_LOST: the store restarted without the job.
 * - MUSTER_STALE: the caller's lease, generation or attempt is over.
 * - MUSTER_ABORTED: the job was aborted.
 * - MUSTER_INTERRUPTED: the config's `interrupted` callback returned true.
 * - MUSTER_TOO_LARGE: the request exceeds a limit of the store, which the message states.
 * - MUSTER_DENIED, MUSTER_PROTOCOL: the peer refused the caller, or is not a usable store.
 * - MUSTER_INVALID, MUSTER_NO_MEMORY.
 */
#ifndef MUSTER_MUSTER_H
#define MUSTER_MUSTER_H

#include "muster/comm.h"
#include "muster/coordination.h"
#include "muster/group.h"
#include "muster/keys.h"
#include "muster/layout.h"
#include "muster/mesh.h"
#include "muster/profile.h"
#include "muster/types.h"
#include "muster/world.h"

#endif
