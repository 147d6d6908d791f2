/*
 * One request to the core from inside the store. It takes the path of any client's, so its answer
 * waits for the journal: nothing is shown that a crash could undo, or that a deposed leader holds.
 */
#pragma once

#include "server/net/server.h"

struct inquiry;

/* Runs once, from the loop. If the core gave no answer, `reply` holds an UNAVAILABLE error. */
typedef void inquiry_handler(void *owner, const Wire__Reply *reply);

/* The store must have its state. NULL without memory. */
struct inquiry *inquiry_start(struct server *server, Wire__Request *request,
                              inquiry_handler *handler, void *owner);

/* Before the handler has run, which it then never will. Accepts NULL. */
void inquiry_cancel(struct inquiry *inquiry);
