/* Serves queued TLS handshakes, for a slice of each turn of the loop. */
#include "server/net/handshakes.h"

#include "base/clock.h"
#include "server/net/server.h"

enum {
    SLICE_US = 2000,
    LONG_WAIT_MS = 100
};

/* A timer of zero, unlike event_active(), lets the loop look at its sockets first. */
static void ask_for_turn(struct handshakes *handshakes)
{
    if (!evtimer_pending(&handshakes->turn, NULL) &&
        event_add(&handshakes->turn, &(struct timeval){0}) != 0) {
        event_active(&handshakes->turn, EV_TIMEOUT, 0);
    }
}

static void on_turn(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct server *server = argument;
    struct list *queue = &server->handshakes.queue;
    uint64_t ends_us = clock_now_us() + SLICE_US;
    server_advance(server);
    while (!list_empty(queue) && clock_now_us() < ends_us) {
        struct connection *connection = OWNER(queue->next, struct connection, in_handshakes);
        list_remove(&connection->in_handshakes);
        stream_pause(connection->stream, server->durability.service == SERVICE_LOADING);
        stream_read(connection->stream);
    }
    const struct connection *next = LIST_FRONT(queue, struct connection, in_handshakes);
    if (next == NULL) {
        return;
    }
    if (server->now_ms - next->opened_ms >= LONG_WAIT_MS) {
        core_note_backlog(server->core);
    }
    ask_for_turn(&server->handshakes);
}

void handshakes_init(struct server *server)
{
    list_init(&server->handshakes.queue);
    evtimer_assign(&server->handshakes.turn, server->base, on_turn, server);
}

void handshakes_stop(struct handshakes *handshakes)
{
    event_del(&handshakes->turn);
}

void handshakes_enqueue(struct connection *connection)
{
    struct handshakes *handshakes = &connection->server->handshakes;
    stream_pause(connection->stream, true);
    if (list_empty(&connection->in_handshakes)) {
        /* A handshake that has begun goes first, or none would finish until all had begun. */
        bool begun = stream_counts(connection->stream).sent > 0;
        list_append(begun ? handshakes->queue.next : &handshakes->queue,
                    &connection->in_handshakes);
    }
    ask_for_turn(handshakes);
}
