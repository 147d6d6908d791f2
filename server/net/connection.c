/* Accepts, reads, answers and closes client connections, whatever their protocol. */
#include "server/net/connection.h"

#include <errno.h>
#include <unistd.h>

#include "base/log.h"
#include "proto/socket.h"
#include "server/net/server.h"

enum {
    MOST_BACKLOG_BYTES = 4 << 20
};

static void on_received(void *owner, const uint8_t *data, size_t size)
{
    struct connection *connection = owner;
    struct server *server = connection->server;
    bool serving = service_has_state(server->durability.service);
    /*
     * A standby counts only clients of Muster's protocol, since a probe will not go on to the
     * leader.
     */
    if (serving || (size >= FRAME_MAGIC_SIZE && memcmp(data, FRAME_MAGIC, FRAME_MAGIC_SIZE) == 0)) {
        server->durability.heard_ms = server->now_ms;
    }
    if (!serving) {
        server->durability.turned_away++;
        connection_turn_away(connection);
        return;
    }
    scheduler_receive(connection, (struct frame){data, size});
    connection_enforce_limits(connection);
    server_pump_soon(server);
}

/*
 * Sends this connection's replies now, since the turn may have thousands of other connections to
 * read. Replies that its requests caused for others are left to on_pump().
 */
static void answer_at_once(struct connection *connection)
{
    struct core_reply reply;
    for (int count = 0; count < REPLIES_PER_TURN && core_next_reply_to(&connection->peer, &reply);
         count++) {
        connection_deliver(&reply);
    }
    stream_flush(connection->stream);
}

void connection_serve(struct connection *connection, struct frame input)
{
    server_advance(connection->server);
    if (!connection->peer.dismissed) {
        connection->protocol->received(connection, input.data, input.size);
    }
    if (connection->peer.session != NULL) {
        list_remove(&connection->in_awaiting_hello);
        answer_at_once(connection);
    }
}

void connection_deliver(struct core_reply *reply)
{
    struct connection *connection = OWNER(reply->peer, struct connection, peer);
    connection->protocol->reply(connection, reply);
    blob_drop(reply->body);
    if (reply->last) {
        connection_close(connection);
    } else {
        connection_enforce_limits(connection);
    }
}

struct phrase phrase_client(const struct connection *connection)
{
    struct endpoint endpoint = socket_peer_endpoint(stream_fd(connection->stream));
    struct address address = endpoint_address(&endpoint);
    return phrase_address(&address);
}

void connection_refuse(struct connection *connection, Wire__Code code, const char *message)
{
    if (!connection->peer.dismissed) {
        log_line(LOG_DEBUG, "closing the connection from %s: %s", phrase_client(connection).chars,
                 message);
        core_dismiss(connection->server->core, &connection->peer, code, message);
        server_pump_soon(connection->server);
    }
}

static void close_with(struct connection *connection, Wire__Error error)
{
    connection_deliver(&(struct core_reply){
        .peer = &connection->peer, .body = message_encode_error(error), .last = true});
}

void connection_turn_away(struct connection *connection)
{
    struct durability *durability = &connection->server->durability;
    Wire__Standby standby = WIRE__STANDBY__INIT;
    standby.leader = durability->leader;
    Wire__Error error = wire_error(WIRE__CODE__UNAVAILABLE, durability->why.chars);
    /* `standby` tells the client that nothing on this connection has taken effect. */
    bool untouched = connection->peer.session == NULL && !connection->peer.dismissed;
    error.standby = durability->service == SERVICE_STANDBY && untouched ? &standby : NULL;
    close_with(connection, error);
}

/* Returns whether that closed the connection. */
static bool explain_tls_failure(struct connection *connection, const struct tls_failure *failure)
{
    log_line(failure->kind == TLS_REJECTED ? LOG_WARNING : LOG_DEBUG, "the client at %s %s",
             phrase_client(connection).chars, failure->how.chars);
    if (failure->kind != TLS_UNSPOKEN) {
        return false;
    }
    Wire__Error error = wire_error(WIRE__CODE__PROTOCOL,
                                   "this store speaks TLS; write its address as tls://HOST:PORT");
    stream_give_up_tls(connection->stream);
    close_with(connection, error);
    return true;
}

static void on_closed(void *owner, int error)
{
    struct connection *connection = owner;
    struct server *server = connection->server;
    if (error == ETIMEDOUT) {
        log_line(LOG_WARNING, "dropping %s, which has read nothing for %s (--max-stall-time)",
                 phrase_client(connection).chars, DURATION(server->config.limits.stall_ms));
    } else if (scheduler_defer_close(connection)) {
        return;
    }
    server_advance(server);
    const struct tls *tls = stream_tls(connection->stream);
    const struct tls_failure *failure = tls != NULL ? tls_failure(tls) : NULL;
    if (failure == NULL || !explain_tls_failure(connection, failure)) {
        connection_close(connection);
    }
    server_pump_soon(server);
}

static void on_handshaking(void *connection)
{
    handshakes_enqueue(connection);
}

static void register_connection(struct connection *connection, struct server *server,
                                const struct protocol *protocol)
{
    connection->server = server;
    connection->protocol = protocol;
    connection->opened_ms = server->now_ms;
    list_append(&server->connections, &connection->in_server);
    list_init(&connection->in_awaiting_hello);
    list_init(&connection->in_handshakes);
    list_init(&connection->usage.in_buffering);
}

/*
 * Leaves a new client unread. In a failover it gets a keepalive, or it would soon dial the next
 * store.
 */
static void keep_waiting(struct connection *connection)
{
    stream_pause(connection->stream, true);
    if (connection->server->durability.failing_over &&
        connection->protocol->send_keepalive != NULL) {
        connection->protocol->send_keepalive(connection);
    }
}

void connection_accept(struct server *server, const struct protocol *protocol, int fd,
                       bool encrypted)
{
    static const struct stream_handlers HANDLERS = {
        .received = on_received, .closed = on_closed, .handshaking = on_handshaking};
    struct connection *connection = calloc(1, protocol->size);
    if (connection == NULL) {
        close(fd);
        return;
    }
    connection->stream = stream_new(server->base, fd, &HANDLERS, connection);
    struct tls *tls = encrypted ? tls_new(auth_tls(server->auth), NULL) : NULL;
    if (connection->stream == NULL || (encrypted && tls == NULL)) {
        tls_free(tls);
        stream_free(connection->stream);
        free(connection);
        return;
    }
    stream_encrypt(connection->stream, tls);
    stream_limit(connection->stream, MOST_BACKLOG_BYTES, server->config.limits.stall_ms);
    register_connection(connection, server, protocol);
    list_append(&server->awaiting_hello, &connection->in_awaiting_hello);
    server->connection_count++;
    protocol->opened(connection);
    if (durability_keeps_waiting(&server->durability)) {
        keep_waiting(connection);
    }
}

struct connection *connection_new(struct server *server, const struct protocol *protocol)
{
    struct connection *connection = calloc(1, protocol->size);
    if (connection != NULL) {
        register_connection(connection, server, protocol);
    }
    return connection;
}

void connection_close(struct connection *connection)
{
    struct server *server = connection->server;
    connection->protocol->closed(connection);
    core_disconnect(server->core, &connection->peer);
    server->connection_count -= connection->stream != NULL ? 1 : 0;
    stream_free(connection->stream);
    scheduler_remove(connection);
    list_remove(&connection->usage.in_buffering);
    list_remove(&connection->in_server);
    list_remove(&connection->in_awaiting_hello);
    list_remove(&connection->in_handshakes);
    free(connection);
    if (server->draining) {
        server_drain(server);
    }
}
