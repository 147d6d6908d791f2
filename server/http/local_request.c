/* Sends a request to the core over a connection that has no socket. */
#include "server/http/local_request.h"

#include <event2/event_struct.h>

#include "base/clock.h"

enum {
    /* Shorter than a scraper's timeout, so that a hung journal shows in the metrics. */
    TIMEOUT_MS = 3000
};

/* The server frees it, once the core has dismissed its peer. */
struct local_request {
    struct connection connection;
    struct event timer;
    local_request_handler *handler; /* NULL once the request is answered or cancelled. */
    void *owner;
};

static struct local_request *local_request_of(struct connection *connection)
{
    return OWNER(connection, struct local_request, connection);
}

void local_request_cancel(struct local_request *local)
{
    if (local != NULL) {
        struct server *server = local->connection.server;
        local->handler = NULL;
        event_del(&local->timer);
        core_dismiss(server->core, &local->connection.peer, WIRE__CODE__INTERRUPTED, "");
        server_pump_soon(server);
    }
}

static void finish(struct local_request *local, const Wire__Reply *reply)
{
    local_request_handler *handler = local->handler;
    if (handler != NULL) {
        local_request_cancel(local);
        handler(local->owner, reply);
    }
}

static void fail(struct local_request *local, const char *message)
{
    Wire__Error error = wire_error(WIRE__CODE__UNAVAILABLE, message);
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.error = &error;
    finish(local, &reply);
}

static void on_reply(struct connection *connection, const struct core_reply *reply)
{
    struct arena arena = {0};
    const Wire__Reply *decoded =
        reply->body != NULL
            ? message_decode(&wire__reply__descriptor, reply->body->data, reply->body->size, &arena)
            : NULL;
    if (decoded != NULL) {
        finish(local_request_of(connection), decoded);
    } else {
        fail(local_request_of(connection), "the store is out of memory");
    }
    arena_free(&arena);
}

static void on_timeout(evutil_socket_t fd, short what, void *local)
{
    (void)fd;
    (void)what;
    fail(local, PHRASE("the store's journal has not committed in %s; look at its disk, or at etcd",
                       DURATION(TIMEOUT_MS)));
}

static void on_closed(struct connection *connection)
{
    event_del(&local_request_of(connection)->timer);
}

struct local_request *local_request_start(struct server *server, Wire__Request *request,
                                          local_request_handler *handler, void *owner)
{
    static const struct protocol PROTOCOL = {
        .size = sizeof(struct local_request), .reply = on_reply, .closed = on_closed};
    struct connection *connection = connection_new(server, &PROTOCOL);
    if (connection == NULL) {
        return NULL;
    }
    struct local_request *local = local_request_of(connection);
    struct timeval timeout = clock_timeval(TIMEOUT_MS);
    local->handler = handler;
    local->owner = owner;
    evtimer_assign(&local->timer, server->base, on_timeout, local);
    event_add(&local->timer, &timeout);

    request->id = 1;
    server_advance(server);
    core_admit(server->core, &connection->peer, "");
    core_receive(server->core, &connection->peer, request);
    server_pump_soon(server);
    return local;
}
