/*
 * What slow and silent clients may cost. A connection's buffers count against its job's memory,
 * and it has only so long to say hello and to finish a request that it has begun. While its bytes
 * move, it is not silent.
 */
#pragma once

#include <stdint.h>

#include "base/list.h"
#include "proto/stream.h"

struct server;
struct connection;

/* A connection's part. */
struct connection_usage {
    struct list in_buffering; /* While it has buffers, or a request is unfinished. */
    uint64_t
        unfinished_since_ms; /* Since when. A protocol clears it whenever a request is whole. */
    struct stream_traffic at_tick;
};

/* After a connection's buffers may have grown. It may be refused, but stays valid. */
void connection_enforce_limits(struct connection *connection);

/* Notes whose bytes have moved, and closes the connections whose time is up. */
void connection_limits_tick(struct server *server);

/* When descriptors have run out: makes room by closing those that are slow to say hello. */
void connection_limits_free_descriptors(struct server *server);
