/* Keeps a queue of held input for each job, and serves the queues in round-robin order. */
#include "server/net/scheduler.h"

#include <assert.h>

#include "base/clock.h"
#include "server/net/server.h"

enum {
    SLICE_US = 2000,
    /* Pausing takes two system calls, so a connection with one small request is not paused. */
    PAUSE_FROM = 4096
};

/* The connections of one job. */
struct job_queue {
    struct table_link by_job;
    size_t connection_count;
    uint64_t turn, spent_us; /* The latest turn in which it ran, and the time that it used. */
    struct list connections; /* Those that have held input. */
    struct list in_waiting;
    char job[];
};

void scheduler_init(struct scheduler *scheduler, const struct hash_key *seed)
{
    *scheduler = (struct scheduler){0};
    table_init(&scheduler->queues, seed);
    list_init(&scheduler->waiting);
}

void scheduler_free(struct scheduler *scheduler)
{
    assert(scheduler->queues.count == 0 && list_empty(&scheduler->waiting));
    table_clear(&scheduler->queues);
}

/*
 * Finds or makes the queue of the connection's job. Returns NULL before the hello or without
 * memory, and such a connection is served at once.
 */
static struct job_queue *queue_of(struct connection *connection)
{
    const char *job = connection->scheduled.queue == NULL ? core_job_of(&connection->peer) : NULL;
    if (job == NULL) {
        return connection->scheduled.queue;
    }
    struct table *queues = &connection->server->scheduler.queues;
    size_t length = strlen(job);
    struct job_queue *queue = TABLE_FIND(queues, job, length, struct job_queue, by_job);
    if (queue == NULL) {
        queue = calloc(1, sizeof *queue + length + 1);
        if (queue == NULL) {
            return NULL;
        }
        list_init(&queue->connections);
        list_init(&queue->in_waiting);
        table_add(queues, &queue->by_job, memcpy(queue->job, job, length + 1), length);
    }
    queue->connection_count++;
    connection->scheduled.queue = queue;
    list_init(&connection->scheduled.in_queue);
    return queue;
}

static uint64_t time_left_us(const struct scheduler *scheduler, const struct job_queue *queue)
{
    uint64_t spent_us = queue != NULL && queue->turn == scheduler->turn ? queue->spent_us : 0;
    return SLICE_US - MIN(spent_us, SLICE_US);
}

static void hold(struct connection *connection, struct frame input)
{
    struct scheduler_entry *entry = &connection->scheduled;
    assert(entry->queue != NULL);
    if (!backlog_add(&entry->held, input)) {
        connection_refuse(connection, WIRE__CODE__UNAVAILABLE, "the store is out of memory");
        return;
    }
    core_note_delay(connection->server->core, &connection->peer, true);
    if (backlog_size(&entry->held) >= PAUSE_FROM) {
        stream_pause(connection->stream, true);
    }
    if (list_empty(&entry->in_queue)) {
        list_append(&entry->queue->connections, &entry->in_queue);
    }
    if (list_empty(&entry->queue->in_waiting)) {
        list_append(&connection->server->scheduler.waiting, &entry->queue->in_waiting);
    }
}

static void serve(struct connection *connection, struct frame input)
{
    struct scheduler *scheduler = &connection->server->scheduler;
    uint64_t start_us = clock_now_us();
    scheduler->slice_ends_us = start_us + time_left_us(scheduler, connection->scheduled.queue);
    connection_serve(connection, input);
    struct job_queue *queue = queue_of(connection);
    if (queue != NULL) {
        queue->spent_us = SLICE_US - time_left_us(scheduler, queue) + clock_now_us() - start_us;
        queue->turn = scheduler->turn;
    }
}

static bool is_busy(const struct scheduler *scheduler, const struct job_queue *queue)
{
    return queue != NULL &&
           (!list_empty(&queue->connections) || time_left_us(scheduler, queue) == 0);
}

void scheduler_receive(struct connection *connection, struct frame input)
{
    if (is_busy(&connection->server->scheduler, connection->scheduled.queue)) {
        hold(connection, input);
    } else {
        serve(connection, input);
    }
}

bool scheduler_yield(struct connection *connection, struct frame rest)
{
    const struct scheduler *scheduler = &connection->server->scheduler;
    /*
     * Requests that come with a hello queue too, or reconnecting clients would overtake the rest.
     */
    bool is_new = connection->scheduled.queue == NULL;
    const struct job_queue *queue = rest.size > 0 ? queue_of(connection) : NULL;
    bool over = queue != NULL && ((is_new && is_busy(scheduler, queue)) ||
                                  clock_now_us() >= scheduler->slice_ends_us);
    if (over) {
        hold(connection, rest);
    }
    return over;
}

static void serve_held(struct connection *connection)
{
    struct scheduler_entry *entry = &connection->scheduled;
    struct backlog held = entry->held; /* Serving it may hold some of it again. */
    entry->held = (struct backlog){0};
    list_remove(&entry->in_queue);
    core_note_delay(connection->server->core, &connection->peer, false);
    stream_pause(connection->stream, entry->hung_up);
    serve(connection, backlog_front(&held));
    backlog_keep(&held, 0);
    if (entry->hung_up && backlog_size(&entry->held) == 0) {
        connection_refuse(connection, WIRE__CODE__UNAVAILABLE, "the client has hung up");
    }
    connection_enforce_limits(connection);
}

bool scheduler_run_turn(struct scheduler *scheduler)
{
    scheduler->turn++;
    LIST_EACH (struct job_queue, queue, &scheduler->waiting, in_waiting) {
        while (!list_empty(&queue->connections) && time_left_us(scheduler, queue) > 0) {
            serve_held(OWNER(queue->connections.next, struct connection, scheduled.in_queue));
        }
        if (list_empty(&queue->connections)) {
            list_remove(&queue->in_waiting);
        }
    }
    return !list_empty(&scheduler->waiting);
}

bool scheduler_defer_close(struct connection *connection)
{
    connection->scheduled.hung_up = backlog_size(&connection->scheduled.held) > 0;
    stream_pause(connection->stream, true);
    return connection->scheduled.hung_up;
}

void scheduler_remove(struct connection *connection)
{
    struct job_queue *queue = connection->scheduled.queue;
    if (queue == NULL) {
        return;
    }
    list_remove(&connection->scheduled.in_queue);
    backlog_keep(&connection->scheduled.held, 0);
    if (--queue->connection_count == 0) {
        assert(list_empty(&queue->connections));
        list_remove(&queue->in_waiting);
        table_remove(&connection->server->scheduler.queues, &queue->by_job);
        free(queue);
    }
}
