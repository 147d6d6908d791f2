/*
 * Runs one communicator's backend so that the caller's deadline always holds, and so that a handle
 * is never freed under a thread that uses it. A call that can hang gets a thread, which is left
 * behind if need be and cleans up should the call ever return.
 */
#pragma once

#include "backends/backend.h"

struct engine;

/* Exactly one of the three is set. */
struct engine_call {
    const struct init_args *init;
    const struct split_args *split;
    const struct operation *operation;
    struct engine *child; /* The child of a split; may be NULL. */
    /* The allocation that holds the call's arrays. If the call fails, the engine frees it. */
    void *memory;
};

/* Prepares the backend that is asked for, or else the first that can run. */
muster_status engine_new(const struct comm_options *options, struct engine **engine,
                         muster_error *error);

/* These count references. The last release aborts whatever is still open, and accepts NULL. */
struct engine *engine_share(struct engine *engine);
void engine_release(struct engine *engine);

const struct backend *engine_backend(const struct engine *engine);
struct driver *engine_driver(const struct engine *engine);

/* Returns the driver, and notes that this thread has taken its handles. NULL once stopped. */
const struct driver *engine_lend(struct engine *engine);

/* Runs one call. Any failure but MUSTER_INVALID and MUSTER_UNSUPPORTED aborts the engine. */
muster_status engine_run(struct engine *engine, const struct engine_call *call,
                         struct watchdog *watchdog, muster_error *error);

/* Runs the backend's `drain`. */
muster_status engine_drain(struct engine *engine, struct watchdog *watchdog, muster_error *error);

/*
 * Stops the work in hand as far as the library safely can, and closes unless the program may still
 * be using the handle. Any thread may call, and it never waits.
 */
void engine_abort(struct engine *engine);

/* Starts closing, as the program has done with the handle. */
void engine_close(struct engine *engine, bool orderly);

bool engine_is_stopped(const struct engine *engine);

/* Whether the library is inside a call, perhaps one that its caller has given up. */
bool engine_has_call(struct engine *engine);

/* Waits until no call, revocation or closing is under way. Returns false at the deadline. */
bool engine_await_idle(struct engine *engine, uint64_t deadline_ms);
