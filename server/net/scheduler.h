/*
 * A fair scheduler, which shares the store's time among jobs. In each turn of the loop a job's
 * requests run for one time slice, and the rest of its input is held for the next turn. So other
 * jobs wait for at most one slice and one request of a busy job, however many connections it has.
 */
#pragma once

#include "base/list.h"
#include "base/table.h"
#include "proto/backlog.h"

struct connection;

struct scheduler {
    struct table queues; /* By job. */
    struct list waiting; /* The queues that have held input. */
    uint64_t turn;
    uint64_t slice_ends_us; /* For the connection that is being served. */
};

/* The scheduler's state for one connection. It starts out zeroed. */
struct scheduler_entry {
    struct job_queue *queue; /* NULL until it has a session. */
    struct list in_queue;    /* Linked while `held` has input. */
    struct backlog held;
    bool hung_up; /* Its client has gone, so it closes once the held input is served. */
};

void scheduler_init(struct scheduler *scheduler, const struct hash_key *seed);
void scheduler_free(struct scheduler *scheduler);

/* Passes the input to connection_serve(), now or in a later turn. */
void scheduler_receive(struct connection *connection, struct frame input);

/*
 * A protocol calls this between two requests. If the slice is over, it holds `rest` and returns
 * true.
 */
bool scheduler_yield(struct connection *connection, struct frame rest);

/* Starts a turn by serving held input. Returns whether some is left. */
bool scheduler_run_turn(struct scheduler *scheduler);

/*
 * Call it when the client has hung up. Returns true if the connection must stay until its held
 * input is served.
 */
bool scheduler_defer_close(struct connection *connection);

void scheduler_remove(struct connection *connection);
