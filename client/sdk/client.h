/* A link on a thread of its own, with blocking calls from any other. */
#pragma once

#include <stdatomic.h>

#include "link/link.h"
#include "muster/muster.h"

struct client;

/* Runs on the client's thread while the caller is blocked. It sees successful replies only. */
typedef muster_status client_reader(const Wire__Reply *reply, void *out, muster_error *error);

/*
 * The handlers run on the client's thread. `broken` is also told when a call fails with ABORTED or
 * STALE. Of `config`, only the callbacks are used, and `unreachable` only during the first call.
 */
muster_status client_new(const struct link_config *link_config,
                         const struct link_handlers *handlers, void *owner,
                         const muster_config *config, struct client **client, muster_error *error);

/* No call may be running. Accepts NULL. */
void client_free(struct client *client);

/* Sends the request and waits for its reply. `reader` may be NULL. */
muster_status client_call(struct client *client, const Wire__Request *request,
                          client_reader *reader, void *out, muster_error *error);

/* The same, but interrupted as well once another thread sets `*cancel`, which may be NULL. */
muster_status client_call_unless(struct client *client, const atomic_bool *cancel,
                                 const Wire__Request *request, client_reader *reader, void *out,
                                 muster_error *error);

/* Sends the request, and waits for nothing but its place in line. */
void client_post(struct client *client, const Wire__Request *request);

/* The largest value that the store takes. Known once any call has succeeded. */
size_t client_value_limit(struct client *client);

const struct job_clock *client_clock(const struct client *client);

bool client_is_inherited(const struct client *client);
bool client_is_interrupted(const struct client *client);
