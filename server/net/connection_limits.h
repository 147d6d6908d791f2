/*
 * Limits what slow and silent clients may cost. A connection's buffers count against its job's
 * memory. It has a deadline to say hello, and one to finish a request that it has begun. While its
 * bytes move, its lease is renewed.
 */
#pragma once

#include <stdint.h>

#include "base/list.h"
#include "proto/stream.h"

struct server;
struct connection;

/* What these limits track for each connection. */
struct connection_usage {
    struct list in_buffering; /* Linked while it has buffers or an unfinished request. */
    uint64_t
        /*
         * When the unfinished request began, or 0. A protocol clears it whenever a request is
         * whole.
         */
        unfinished_since_ms;
    struct stream_traffic at_tick;
};

/*
 * Call it whenever a connection's buffers may have grown. It may refuse the connection, but does
 * not free it.
 */
void connection_enforce_limits(struct connection *connection);

/* Renews the leases of connections whose bytes have moved, and closes those past a deadline. */
void connection_limits_tick(struct server *server);

/* Closes the connections that are slow to say hello. Call it when descriptors have run out. */
void connection_limits_free_descriptors(struct server *server);
