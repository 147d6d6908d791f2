/*
 * One request to the core from inside the store. It takes the path of any client's, so its answer
 * waits for the journal: nothing is shown that a crash could undo, or that a deposed leader holds.
 */
#pragma once

#include "server/net/server.h"

struct local_request;

/* Runs once, from the loop. If the core gave no answer, `reply` holds an UNAVAILABLE error. */
typedef void local_request_handler(void *owner, const Wire__Reply *reply);

/* The store must have its state. NULL without memory. */
struct local_request *local_request_start(struct server *server, Wire__Request *request,
                                          local_request_handler *handler, void *owner);

/* Before the handler has run, which it then never will. Accepts NULL. */
void local_request_cancel(struct local_request *local);
