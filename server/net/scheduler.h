/*
 * Shares the store's time among jobs. In one turn of the loop, a job's requests run for a slice;
 * what it sends beyond that is held until its next turn. Others so wait for one slice and one
 * request of a busy job, however many connections it has.
 */
#pragma once

#include "base/list.h"
#include "base/table.h"
#include "proto/backlog.h"

struct connection;

struct scheduler {
    struct table queues; /* By job. */
    struct list waiting; /* Tenants with input that is held. */
    uint64_t turn;
    uint64_t slice_ends_us; /* For the connection that is being served. */
};

/* A connection's part. It starts out zeroed. */
struct scheduler_entry {
    struct job_queue *queue; /* NULL until it has a session. */
    struct list in_queue;    /* While it has `held`. */
    struct backlog held;
    bool hung_up; /* Its client has gone, so it closes once the held input is served. */
};

void scheduler_init(struct scheduler *scheduler, const struct hash_key *seed);
void scheduler_free(struct scheduler *scheduler);

/* Passes the input to connection_serve(), now or in a later turn. */
void scheduler_receive(struct connection *connection, struct frame input);

/* For a protocol, between two requests. True if the slice is over, and `rest` has been held. */
bool scheduler_yield(struct connection *connection, struct frame rest);

/* Starts a turn by serving held input. Returns whether some is left. */
bool scheduler_run_turn(struct scheduler *scheduler);

/* When the client has gone. True if the connection must stay until its input is served. */
bool scheduler_defer_close(struct connection *connection);

void scheduler_remove(struct connection *connection);
