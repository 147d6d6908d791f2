/*
 * Shares the store's time among jobs. In one turn of the loop, a job's requests run for a slice;
 * what it sends beyond that is held until its next turn. Others so wait for one slice and one
 * request of a busy job, however many connections it has.
 */
#pragma once

#include "base/list.h"
#include "base/table.h"
#include "proto/frame.h"

struct connection;

struct turns {
    struct table tenants; /* By job. */
    struct list waiting;  /* Tenants with input that is held. */
    uint64_t number;
    uint64_t slice_ends_us; /* For the connection that is being served. */
};

/* A connection's part. It starts out zeroed. */
struct turn {
    struct tenant *tenant; /* NULL until it has a session. */
    struct list in_tenant; /* While it has `held`. */
    uint8_t *held;
    size_t size, capacity;
    bool hung_up; /* Its client has gone, so it closes once the held input is served. */
};

void turns_init(struct turns *turns, const struct hash_key *seed);
void turns_free(struct turns *turns);

/* Passes the input to connection_serve(), now or in a later turn. */
void turns_receive(struct connection *connection, struct frame input);

/* For a protocol, between two requests. True if the slice is over, and `rest` has been held. */
bool turns_yield(struct connection *connection, struct frame rest);

/* Starts a turn by serving held input. Returns whether some is left. */
bool turns_advance(struct turns *turns);

/* When the client has gone. True if the connection must stay until its input is served. */
bool turns_linger(struct connection *connection);

void turns_forget(struct connection *connection);
