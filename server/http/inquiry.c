#include "server/http/inquiry.h"

#include <event2/event_struct.h>

#include "base/clock.h"

enum {
    /* Less than scrapers wait, so that a journal that hangs shows in the metrics. */
    PATIENCE_MS = 3000
};

/* The server frees it, once the core has dismissed its peer. */
struct inquiry {
    struct connection connection;
    struct event timer;
    inquiry_handler *handler; /* NULL once it is over. */
    void *owner;
};

static struct inquiry *inquiry_of(struct connection *connection)
{
    return OWNER(connection, struct inquiry, connection);
}

void inquiry_cancel(struct inquiry *inquiry)
{
    if (inquiry != NULL) {
        struct server *server = inquiry->connection.server;
        inquiry->handler = NULL;
        event_del(&inquiry->timer);
        core_dismiss(server->core, &inquiry->connection.peer, WIRE__CODE__INTERRUPTED, "");
        server_pump_soon(server);
    }
}

static void finish(struct inquiry *inquiry, const Wire__Reply *reply)
{
    inquiry_handler *handler = inquiry->handler;
    if (handler != NULL) {
        inquiry_cancel(inquiry);
        handler(inquiry->owner, reply);
    }
}

static void fail(struct inquiry *inquiry, const char *message)
{
    Wire__Error error = wire_error(WIRE__CODE__UNAVAILABLE, message);
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.error = &error;
    finish(inquiry, &reply);
}

static void on_reply(struct connection *connection, const struct core_reply *reply)
{
    struct arena arena = {0};
    const Wire__Reply *decoded =
        reply->body != NULL
            ? message_decode(&wire__reply__descriptor, reply->body->data, reply->body->size, &arena)
            : NULL;
    if (decoded != NULL) {
        finish(inquiry_of(connection), decoded);
    } else {
        fail(inquiry_of(connection), "the store is out of memory");
    }
    arena_free(&arena);
}

static void on_timeout(evutil_socket_t fd, short what, void *inquiry)
{
    (void)fd;
    (void)what;
    fail(inquiry,
         PHRASE("the store's journal has not committed in %s; look at its disk, or at etcd",
                DURATION(PATIENCE_MS)));
}

static void on_closed(struct connection *connection)
{
    event_del(&inquiry_of(connection)->timer);
}

struct inquiry *inquiry_start(struct server *server, Wire__Request *request,
                              inquiry_handler *handler, void *owner)
{
    static const struct protocol PROTOCOL = {
        .size = sizeof(struct inquiry), .reply = on_reply, .closed = on_closed};
    struct connection *connection = connection_new(server, &PROTOCOL);
    if (connection == NULL) {
        return NULL;
    }
    struct inquiry *inquiry = inquiry_of(connection);
    struct timeval patience = clock_timeval(PATIENCE_MS);
    inquiry->handler = handler;
    inquiry->owner = owner;
    evtimer_assign(&inquiry->timer, server->base, on_timeout, inquiry);
    event_add(&inquiry->timer, &patience);

    request->id = 1;
    server_advance(server);
    core_admit(server->core, &connection->peer, "");
    core_receive(server->core, &connection->peer, request);
    server_pump_soon(server);
    return inquiry;
}
