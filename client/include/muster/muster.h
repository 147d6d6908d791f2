/**
 * Muster takes the workers of a training job from "processes started" to "communicators ready",
 * and says who is at fault when it cannot. These headers are the API reference.
 *
 *     muster_group *world;
 *     muster_error error;
 *     if (muster_join(NULL, &world, &error) != MUSTER_OK) {
 *         fprintf(stderr, "%s\n", error.message);
 *     }
 *
 * Rules for every function, unless it says otherwise:
 *
 * - Arguments come in this order: the object, inputs, timeout, outputs, error.
 * - `error` may be NULL and is written only on failure. On failure, outputs are NULL, 0 or empty.
 * - `timeout_ms` bounds the whole call, reconnects included. MUSTER_DEFAULT_TIMEOUT takes the
 *   one configured at joining, as do calls without the argument.
 * - A config starts from its initializer, which records its size. A later library gives its new
 *   fields their defaults, and an earlier one ignores those that it does not know.
 * - An output says how to release it. What a function returns, such as a name, is only lent: it
 *   lasts as long as the object that was asked.
 * - Inputs are copied or used before the call returns.
 * - Any thread may call at any time, but no call may use an object while it is being freed.
 * - Any call that reaches the store can also fail with MUSTER_UNAVAILABLE,
 *   MUSTER_OUTCOME_UNKNOWN, MUSTER_STATE_LOST, MUSTER_STALE, MUSTER_INTERRUPTED,
 *   MUSTER_TOO_LARGE, MUSTER_INVALID or MUSTER_NO_MEMORY.
 *
 * The library has no global state. It never prints, exits or changes signal handlers. In a
 * forked child, calls on the parent's handles fail and freeing them does nothing.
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
