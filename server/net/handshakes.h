/*
 * Queues TLS handshakes. One costs as much as a thousand requests, and a job's clients all connect
 * at once. So handshakes together get one time slice in each turn of the loop, as a job does.
 */
#pragma once

#include <event2/event_struct.h>

#include "base/list.h"

struct connection;
struct server;

struct handshakes {
    struct list queue; /* The waiting connections, which are paused. */
    struct event turn;
};

void handshakes_init(struct server *server);

/* Every connection must have closed. */
void handshakes_stop(struct handshakes *handshakes);

/* Queues a connection that has input for its handshake. */
void handshakes_enqueue(struct connection *connection);
