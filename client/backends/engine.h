/*
 * Runs one communicator's backend so that the caller's deadline always holds. A call that can hang
 * gets a thread, which is left behind if need be and cleans up should the call ever return.
 */
#pragma once

#include "backends/backend.h"

struct engine;

/* Exactly one of the three is set. */
struct job {
    const struct founding *founding;
    const struct derivation *derivation;
    const struct operation *operation;
    struct engine *child; /* Of a derivation; may be NULL. */
    /* The block that the arrays above are in. If the job fails, the engine frees it. */
    void *memory;
};

/* Prepares the backend that is wished for, or else the first that can run. */
muster_status engine_new(const struct wish *wish, struct engine **engine, muster_error *error);

/* The last owner aborts whatever is still open. Releasing accepts NULL. */
struct engine *engine_share(struct engine *engine);
void engine_release(struct engine *engine);

const struct backend *engine_backend(const struct engine *engine);
struct driver *engine_driver(const struct engine *engine);

/* Any failure but MUSTER_INVALID and MUSTER_UNSUPPORTED stops the engine. */
muster_status engine_run(struct engine *engine, const struct job *job, struct watchdog *watchdog,
                         muster_error *error);

/*
 * Starts closing, once the job in hand has given up, or turns an orderly close into an abort.
 * Any thread may call, and it never waits.
 */
void engine_stop(struct engine *engine, bool abort);
bool engine_is_stopped(const struct engine *engine);

/* Whether it has closed by the deadline. */
bool engine_await_close(struct engine *engine, uint64_t deadline_ms);
