/* The I/O thread: runs a link, and lets any other thread make blocking calls on it. */
#pragma once

#include <stdatomic.h>

#include "link/link.h"
#include "muster/muster.h"

struct io_thread;

/* Reads a successful reply into `out`. It runs on the I/O thread while the caller is blocked. */
typedef muster_status reply_reader(const Wire__Reply *reply, void *out, muster_error *error);

/*
 * The handlers run on the I/O thread. `broken` also runs when a call fails with ABORTED or STALE.
 * Only the callbacks of `config` are used, and `unreachable` only during the first call.
 */
muster_status io_thread_new(const struct link_config *link_config,
                            const struct link_handlers *handlers, void *owner,
                            const muster_config *config, struct io_thread **io,
                            muster_error *error);

/* No call may be running. Accepts NULL. */
void io_thread_free(struct io_thread *io);

/*
 * Sends the request and waits for its reply. The wait is interrupted once another thread sets
 * `*cancel`. Both `cancel` and `reader` may be NULL.
 */
muster_status io_call(struct io_thread *io, const atomic_bool *cancel, const Wire__Request *request,
                      reply_reader *reader, void *out, muster_error *error);

/* Sends the request in order with other calls, but does not wait for its reply. */
void io_post(struct io_thread *io, const Wire__Request *request);

/* The largest value that the store takes. Known once any call has succeeded. */
size_t io_value_limit(struct io_thread *io);

const struct job_clock *io_clock(const struct io_thread *io);

bool io_is_inherited(const struct io_thread *io);
bool io_is_interrupted(const struct io_thread *io);
