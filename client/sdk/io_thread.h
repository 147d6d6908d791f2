/* A link on a thread of its own, with blocking calls from any other. */
#pragma once

#include <stdatomic.h>

#include "link/link.h"
#include "muster/muster.h"

struct io_thread;

/* Runs on the client's thread while the caller is blocked. It sees successful replies only. */
typedef muster_status reply_reader(const Wire__Reply *reply, void *out, muster_error *error);

/*
 * The handlers run on the client's thread. `broken` is also told when a call fails with ABORTED or
 * STALE. Of `config`, only the callbacks are used, and `unreachable` only during the first call.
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

/* Sends the request, and waits for nothing but its place in line. */
void io_post(struct io_thread *io, const Wire__Request *request);

/* The largest value that the store takes. Known once any call has succeeded. */
size_t io_value_limit(struct io_thread *io);

const struct job_clock *io_clock(const struct io_thread *io);

bool io_is_inherited(const struct io_thread *io);
bool io_is_interrupted(const struct io_thread *io);
