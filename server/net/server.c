#include "server/net/server.h"

#include <errno.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "proto/address.h"
#include "proto/listener.h"

enum {
    /* The loop wakes every tick, so a longer gap means that the store itself was held up. */
    TICK_MS = 100,
    LONGEST_STEP_MS = 2 * TICK_MS,

    /* One turn's share of replies, so that a large job's answers cannot stall a small job. */
    REPLIES_PER_TURN = 256,
    BYTES_PER_TURN = 4 << 20,

    MOST_BACKLOG_BYTES = 4 << 20,
    WARNING_INTERVAL_MS = 60 * 1000,
};

struct gate {
    struct list in_server;
    struct server *server;
    const struct protocol *protocol;
    struct listener *listener;
    bool encrypted;
};

void server_advance(struct server *server)
{
    uint64_t real_ms = clock_now_ms();
    if (!durability_stalled(&server->durability, real_ms)) {
        server->now_ms += MIN(real_ms - server->checked_ms, LONGEST_STEP_MS);
    }
    server->checked_ms = real_ms;
    core_advance(server->core, server->now_ms);
}

void server_pump_soon(struct server *server)
{
    /* From within the pump, it would run again before the loop has looked at its sockets. */
    if (!server->taking_turns) {
        event_active(server->pump, EV_TIMEOUT, 0);
    }
}

struct phrase phrase_client(const struct connection *connection)
{
    struct endpoint endpoint = socket_peer_endpoint(stream_fd(connection->stream));
    struct address address = endpoint_address(&endpoint);
    return phrase_address(&address);
}

static void connection_close(struct connection *connection)
{
    struct server *server = connection->server;
    connection->protocol->closed(connection);
    core_disconnect(server->core, &connection->peer);
    server->connection_count -= connection->stream != NULL ? 1 : 0;
    stream_free(connection->stream);
    turns_forget(connection);
    list_remove(&connection->burden.in_server);
    list_remove(&connection->in_server);
    list_remove(&connection->in_strangers);
    list_remove(&connection->in_handshakes);
    free(connection);
    if (server->draining) {
        server_drain(server);
    }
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

static void deliver(struct core_reply *reply)
{
    struct connection *connection = OWNER(reply->peer, struct connection, peer);
    connection->protocol->reply(connection, reply);
    blob_drop(reply->body);
    if (reply->last) {
        connection_close(connection);
    } else {
        burden_review(connection);
    }
}

/* Closes the connection at once, and asks the client to try again. */
static void turn_away(struct connection *connection)
{
    struct durability *durability = &connection->server->durability;
    Wire__Standby standby = WIRE__STANDBY__INIT;
    standby.leader = durability->leader;
    Wire__Error error = WIRE__ERROR__INIT;
    error.code = WIRE__CODE__UNAVAILABLE;
    error.message = durability->why.chars;
    /* It tells the client that nothing on this connection has taken effect. */
    bool untouched = connection->peer.session == NULL && !connection->peer.dismissed;
    error.standby = durability->service == SERVICE_STANDBY && untouched ? &standby : NULL;
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.error = &error;
    deliver(&(struct core_reply){
        .peer = &connection->peer, .body = message_encode(&reply.base), .last = true});
}

void server_replace_core(struct server *server, struct core *core)
{
    LIST_EACH (struct connection, connection, &server->connections, in_server) {
        if (connection->peer.session != NULL || connection->peer.dismissed) {
            turn_away(connection);
        }
    }
    core_free(server->core);
    server->core = core;
    server->checked_ms = clock_now_ms();
}

void server_review_connections(struct server *server)
{
    LIST_EACH (struct connection, connection, &server->strangers, in_strangers) {
        stream_pause(connection->stream, server->durability.service == SERVICE_LOADING);
    }
}

/*
 * Sends a connection what is ready for it without waiting for the end of the turn, which may have
 * thousands of others to read. Replies that it has set off for those are left to the pump.
 */
static void answer_at_once(struct connection *connection)
{
    struct core_reply reply;
    for (int count = 0; count < REPLIES_PER_TURN && core_next_reply_to(&connection->peer, &reply);
         count++) {
        deliver(&reply);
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
        list_remove(&connection->in_strangers);
        answer_at_once(connection);
    }
}

static void on_received(void *owner, const uint8_t *data, size_t size)
{
    struct connection *connection = owner;
    struct server *server = connection->server;
    if (!service_has_state(server->durability.service)) {
        turn_away(connection);
        return;
    }
    turns_receive(connection, (struct frame){data, size});
    burden_review(connection);
    server_pump_soon(server);
}

/* Returns whether that closed the connection. */
static bool explain_tls_failure(struct connection *connection, const struct tls_failure *failure)
{
    log_line(failure->kind == TLS_REJECTED ? LOG_WARNING : LOG_DEBUG, "the client at %s %s",
             phrase_client(connection).chars, failure->how.chars);
    if (failure->kind != TLS_UNSPOKEN) {
        return false;
    }
    Wire__Error error = WIRE__ERROR__INIT;
    error.code = WIRE__CODE__PROTOCOL;
    error.message = "this store speaks TLS; write its address as tls://HOST:PORT";
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.error = &error;
    stream_give_up_tls(connection->stream);
    deliver(&(struct core_reply){
        .peer = &connection->peer, .body = message_encode(&reply.base), .last = true});
    return true;
}

static void on_closed(void *owner, int error)
{
    struct connection *connection = owner;
    struct server *server = connection->server;
    if (error == ETIMEDOUT) {
        log_line(LOG_WARNING, "dropping %s, which has read nothing for %s (--max-stall-time)",
                 phrase_client(connection).chars, DURATION(server->limits.stall_ms));
    } else if (turns_linger(connection)) {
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

static void on_accepted(void *owner, int fd)
{
    static const struct stream_handlers HANDLERS = {
        .received = on_received, .closed = on_closed, .handshaking = on_handshaking};
    const struct gate *gate = owner;
    struct server *server = gate->server;
    struct connection *connection = calloc(1, gate->protocol->size);
    if (connection == NULL) {
        close(fd);
        return;
    }
    connection->stream = stream_new(server->base, fd, &HANDLERS, connection);
    struct tls *tls = gate->encrypted ? tls_new(guard_tls(server->guard), NULL) : NULL;
    if (connection->stream == NULL || (gate->encrypted && tls == NULL)) {
        tls_free(tls);
        stream_free(connection->stream);
        free(connection);
        return;
    }
    stream_encrypt(connection->stream, tls);
    connection->server = server;
    connection->protocol = gate->protocol;
    connection->opened_ms = server->now_ms;
    list_init(&connection->burden.in_server);
    list_init(&connection->in_handshakes);
    stream_limit(connection->stream, MOST_BACKLOG_BYTES, server->limits.stall_ms);
    stream_pause(connection->stream, server->durability.service == SERVICE_LOADING);
    list_append(&server->connections, &connection->in_server);
    list_append(&server->strangers, &connection->in_strangers);
    server->connection_count++;
    gate->protocol->opened(connection);
}

struct connection *server_attach(struct server *server, const struct protocol *protocol)
{
    struct connection *connection = calloc(1, protocol->size);
    if (connection != NULL) {
        connection->server = server;
        connection->protocol = protocol;
        list_append(&server->connections, &connection->in_server);
        list_init(&connection->in_strangers);
        list_init(&connection->in_handshakes);
        list_init(&connection->burden.in_server);
    }
    return connection;
}

static void on_exhausted(void *owner, int error)
{
    struct server *server = ((struct gate *)owner)->server;
    if (service_has_state(server->durability.service)) {
        burdens_shed_strangers(server);
    }
    struct rlimit files = {0};
    if (server->warned_of_exhaustion_ms == 0 ||
        server->now_ms - server->warned_of_exhaustion_ms > WARNING_INTERVAL_MS) {
        server->warned_of_exhaustion_ms = server->now_ms;
        getrlimit(RLIMIT_NOFILE, &files);
        log_line(
            LOG_WARNING,
            "new clients must wait: %s. Each connection takes a descriptor and the limit is %llu; "
            "raise it with `ulimit -Hn` or LimitNOFILE=",
            strerror(error), (unsigned long long)files.rlim_cur);
    }
}

static void on_overflowed(void *owner, unsigned backlog)
{
    struct server *server = ((struct gate *)owner)->server;
    if (!server->warned_of_backlog) {
        server->warned_of_backlog = true;
        log_line(
            LOG_WARNING,
            "the listen backlog of %u is full, so some clients connect late; raise --backlog and "
            "net.core.somaxconn to the number that start together",
            backlog);
    }
}

bool server_listen(struct server *server, int fd, const struct protocol *protocol)
{
    static const struct listener_handlers HANDLERS = {
        .accepted = on_accepted, .exhausted = on_exhausted, .overflowed = on_overflowed};
    struct gate *gate = malloc(sizeof *gate);
    if (gate == NULL) {
        close(fd);
        return false;
    }
    struct endpoint local = socket_local_endpoint(fd);
    *gate = (struct gate){.server = server,
                          .protocol = protocol,
                          .encrypted = protocol->guarded && guard_encrypts(server->guard, &local)};
    list_append(&server->gates, &gate->in_server);
    gate->listener = listener_new(server->base, fd, &HANDLERS, gate);
    return gate->listener != NULL;
}

/* Returns whether there may be more. */
static bool send_replies(struct server *server)
{
    size_t bytes = 0;
    for (int count = 0; count < REPLIES_PER_TURN && bytes < BYTES_PER_TURN; count++) {
        struct core_reply reply;
        if (!core_next_reply(server->core, &reply)) {
            return false;
        }
        bytes += reply.body != NULL ? reply.body->size : 0;
        deliver(&reply);
    }
    return true;
}

static void on_pump(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct server *server = argument;
    server->taking_turns = true;
    bool more = turns_advance(&server->turns);
    server->taking_turns = false;
    server_advance(server);
    durability_commit(server);
    more = send_replies(server) || more;
    /* A timer of zero, unlike event_active(), lets the loop look at its sockets first. */
    uint64_t due_ms = more ? server->now_ms : core_next_deadline(server->core);
    if (due_ms < server->now_ms + TICK_MS) {
        struct timeval delay = clock_timeval(due_ms > server->now_ms ? due_ms - server->now_ms : 0);
        event_add(server->pump, &delay);
    }
}

static void on_tick(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct server *server = argument;
    burdens_tick(server);
    log_review();
    server_pump_soon(server);
}

struct server *server_new(struct event_base *base, const struct core_config *config,
                          struct guard *guard)
{
    struct server *server = malloc(sizeof *server);
    if (server == NULL) {
        return NULL;
    }
    *server = (struct server){.base = base,
                              .config = *config,
                              .guard = guard,
                              .limits = config->limits,
                              .now_ms = 1,
                              .checked_ms = clock_now_ms()};
    server->started_ms = server->checked_ms;
    list_init(&server->gates);
    list_init(&server->connections);
    list_init(&server->strangers);
    list_init(&server->burdens);
    turns_init(&server->turns, &config->seed);
    handshakes_init(server);
    server->core = core_new(config, server->now_ms);
    server->pump = evtimer_new(base, on_pump, server);
    server->tick = event_new(base, -1, EV_PERSIST, on_tick, server);
    struct timeval tick = clock_timeval(TICK_MS);
    if (server->core == NULL || server->pump == NULL || server->tick == NULL ||
        event_add(server->tick, &tick) != 0) {
        server_free(server);
        return NULL;
    }
    return server;
}

void server_free(struct server *server)
{
    LIST_EACH (struct gate, gate, &server->gates, in_server) {
        listener_free(gate->listener);
        free(gate);
    }
    LIST_EACH (struct connection, connection, &server->connections, in_server) {
        connection_close(connection);
    }
    durability_stop(server);
    core_free(server->core);
    if (server->pump != NULL) {
        event_free(server->pump);
    }
    if (server->tick != NULL) {
        event_free(server->tick);
    }
    handshakes_stop(&server->handshakes);
    turns_free(&server->turns);
    arena_free(&server->arena);
    free(server);
}

void server_drain(struct server *server)
{
    server->draining = true;
    LIST_EACH (struct connection, connection, &server->connections, in_server) {
        if (list_empty(&connection->in_strangers)) {
            return;
        }
    }
    event_base_loopbreak(server->base);
}
