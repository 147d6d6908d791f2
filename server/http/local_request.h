/*
 * A request to the core from inside musterd. It takes the same path as a client's, so its answer
 * waits for the journal. It therefore shows nothing that a crash could undo, or that a deposed
 * leader holds.
 */
#pragma once

#include "server/net/server.h"

struct local_request;

/* Runs once, from the loop. If the core gave no answer, `reply` holds an UNAVAILABLE error. */
typedef void local_request_handler(void *owner, const Wire__Reply *reply);

/* Call it only while service_has_state(). Returns NULL without memory. */
struct local_request *local_request_start(struct server *server, Wire__Request *request,
                                          local_request_handler *handler, void *owner);

/* Cancels a request whose handler has not run yet. Accepts NULL. */
void local_request_cancel(struct local_request *local);
