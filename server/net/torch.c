/*
 * Serves PyTorch's TCPStore protocol. It has no job name or token, so all its clients share one
 * job.
 */
#include "base/log.h"
#include "proto/tcpstore_connection.h"
#include "server/net/server.h"

struct torch {
    struct connection connection;
    struct tcpstore_connection *client;
};

static struct torch *torch_of(struct connection *connection)
{
    return OWNER(connection, struct torch, connection);
}

static void submit(struct connection *connection, const Wire__Request *request)
{
    connection->usage.unfinished_since_ms = 0;
    connection->server->request_count++;
    core_receive(connection->server->core, &connection->peer, request);
    server_pump_soon(connection->server);
}

static bool on_send(void *owner, Wire__Request *request, const struct tcpstore_request *origin)
{
    (void)origin;
    submit(owner, request);
    return true;
}

static void on_cancel(void *owner, uint64_t id)
{
    Wire__Request request = WIRE__REQUEST__INIT;
    request.id = id;
    request.cancel = true;
    submit(owner, &request);
}

static void on_greeted(void *owner)
{
    struct connection *connection = owner;
    core_admit(connection->server->core, &connection->peer, TORCH_JOB);
}

/* PyTorch can only tell its user that the connection closed, so the log must give the reason. */
static void on_failed(void *owner, const char *why)
{
    struct connection *connection = owner;
    if (connection->peer.session != NULL) {
        log_line(LOG_WARNING, "closed the TCPStore connection of %s: %s",
                 phrase_client(connection).chars, why);
    }
    connection_refuse(connection, WIRE__CODE__PROTOCOL, why);
}

static void on_opened(struct connection *connection)
{
    static const struct tcpstore_handlers HANDLERS = {
        .send = on_send, .cancel = on_cancel, .greeted = on_greeted, .failed = on_failed};
    struct server *server = connection->server;
    struct text why;
    if (!auth_admit_user(server->auth, stream_fd(connection->stream), false, &why)) {
        connection_refuse(connection, WIRE__CODE__DENIED, why.chars);
        return;
    }
    torch_of(connection)->client = tcpstore_connection_new(
        server->base, connection->stream, server->config.limits.frame_bytes, &HANDLERS, connection);
    if (torch_of(connection)->client == NULL) {
        connection_refuse(connection, WIRE__CODE__UNAVAILABLE, "the store is out of memory");
    }
}

static void on_received(struct connection *connection, const uint8_t *data, size_t size)
{
    tcpstore_connection_receive(torch_of(connection)->client, data, size);
}

static struct pending_input pending_input_of(struct connection *connection)
{
    const struct tcpstore_connection *client = torch_of(connection)->client;
    return client != NULL
               ? (struct pending_input){.bytes = tcpstore_connection_held(client),
                                        .unfinished = tcpstore_connection_is_owed(client)}
               : (struct pending_input){0};
}

static void on_reply(struct connection *connection, const struct core_reply *reply)
{
    if (reply->last) {
        return;
    }
    struct arena *arena = &connection->server->arena;
    const Wire__Reply *decoded =
        message_decode(&wire__reply__descriptor, reply->body->data, reply->body->size, arena);
    if (decoded != NULL) {
        tcpstore_connection_answer(torch_of(connection)->client, reply->id, decoded);
    } else {
        on_failed(connection, "there is no memory for its reply");
    }
    arena_reset(arena);
}

static void on_closed(struct connection *connection)
{
    tcpstore_connection_free(torch_of(connection)->client);
}

const struct protocol TORCH_PROTOCOL = {
    .size = sizeof(struct torch),
    .opened = on_opened,
    .received = on_received,
    .pending_input = pending_input_of,
    .reply = on_reply,
    .closed = on_closed,
};
