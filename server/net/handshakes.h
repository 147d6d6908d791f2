/*
 * The line for TLS handshakes. One costs as much as a thousand requests, and a job's come all at
 * once, so together they get one slice of each turn of the loop, as if they were a job.
 */
#pragma once

#include <event2/event_struct.h>

#include "base/list.h"

struct connection;
struct server;

struct handshakes {
    struct list queue; /* Of connections, which are paused meanwhile. */
    struct event turn;
};

void handshakes_init(struct server *server);

/* Every connection must have closed. */
void handshakes_stop(struct handshakes *handshakes);

/* The connection has input for its handshake, which is read when its turn comes. */
void handshakes_enqueue(struct connection *connection);
