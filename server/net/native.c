/* Serves Muster's own protocol: decodes frames, authenticates them and sends the replies. */
#include <inttypes.h>

#include "base/log.h"
#include "base/random.h"
#include "proto/socket.h"
#include "server/net/backup.h"

enum {
    LARGEST_HELLO = 1 << 20
};

struct native {
    struct connection connection;
    struct frame_reader reader;
    struct authorization *authorization;
    struct challenge challenge; /* Its transport is NULL until it has been sent. */
    bool user_checked, sent_magic;
};

static struct native *native_of(struct connection *connection)
{
    return OWNER(connection, struct native, connection);
}

static void on_opened(struct connection *connection)
{
    native_of(connection)->reader.max_size = LARGEST_HELLO;
}

static void send_reply(struct connection *connection, const Wire__Reply *head, struct blob *body)
{
    struct native *native = native_of(connection);
    /* Sent with the first reply, the magic costs no packet of its own. */
    if (!native->sent_magic) {
        native->sent_magic = true;
        stream_write(connection->stream, FRAME_MAGIC, FRAME_MAGIC_SIZE);
    }
    stream_write_frame(connection->stream, &head->base, body);
}

/*
 * UNAVAILABLE makes the client reconnect, so one whose token file was renewed resumes its session.
 */
static void on_revoked(void *connection)
{
    connection_refuse(connection, WIRE__CODE__UNAVAILABLE,
                      "the token has expired, or its secret was withdrawn");
}

/*
 * Asks the kernel for the client's user. If the store does not serve that user, it refuses the
 * connection and returns false.
 */
static bool check_user(struct connection *connection)
{
    const struct auth *auth = connection->server->auth;
    int fd = stream_fd(connection->stream);
    struct text why;
    native_of(connection)->user_checked = true;
    connection->peer.guest = auth_is_other_user(auth, fd);
    if (!auth_admit_user(auth, fd, true, &why)) {
        connection_refuse(connection, WIRE__CODE__DENIED, why.chars);
        return false;
    }
    return true;
}

static void send_challenge(struct connection *connection, uint64_t id)
{
    struct challenge *challenge = &native_of(connection)->challenge;
    struct endpoint local = socket_local_endpoint(stream_fd(connection->stream));
    challenge->transport =
        token_transport(local.storage.ss_family == AF_UNIX, stream_tls(connection->stream) != NULL);
    random_fill(challenge->nonce, sizeof challenge->nonce);
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.id = id;
    reply.challenge = wire_bytes(challenge->nonce, sizeof challenge->nonce);
    send_reply(connection, &reply, NULL);
}

/* A valid token replaces the user's identity, which may differ from one container to the next. */
static void forget_user(Wire__Identity *identity)
{
    if (identity != NULL) {
        identity->user = "";
        identity->uid = NULL;
    }
}

static void receive_request(struct connection *connection, Wire__Request *request)
{
    struct server *server = connection->server;
    struct native *native = native_of(connection);
    server->request_count++;
    if (!native->user_checked && !check_user(connection)) {
        return;
    }
    struct authorization **authorization = &native->authorization;
    bool challenged = native->challenge.transport != NULL;
    if (request->op_case == WIRE__REQUEST__OP_HELLO && request->hello->wants_challenge &&
        auth_has_tokens(server->auth) && *authorization == NULL && !challenged) {
        send_challenge(connection, request->id);
        return;
    }
    struct text why;
    Wire__Code code = auth_check(server->auth, request, challenged ? &native->challenge : NULL,
                                 authorization, on_revoked, connection, &why);
    if (code == WIRE__CODE__OK && request->op_case == WIRE__REQUEST__OP_HELLO) {
        connection->peer.watched_job = authorization_watched_job(*authorization, request->hello);
    }
    if (*authorization != NULL && request->op_case == WIRE__REQUEST__OP_JOIN) {
        forget_user(request->join->identity);
    }
    if (code == WIRE__CODE__OK && backup_handles(connection, request)) {
        backup_transfer_receive(connection, request);
    } else if (code == WIRE__CODE__OK) {
        core_receive(server->core, &connection->peer, request);
    } else if (*authorization == NULL) {
        log_line(LOG_WARNING, "refused %s: %s", phrase_client(connection).chars, why.chars);
        connection_refuse(connection, code, why.chars);
    } else {
        Wire__Error error = wire_error(code, why.chars);
        Wire__Reply reply = WIRE__REPLY__INIT;
        reply.id = request->id;
        reply.error = &error;
        send_reply(connection, &reply, NULL);
    }
}

/*
 * Limits the memory for decoding a frame. An empty string of two bytes decodes into 80, and a
 * repeated field is copied each time it grows.
 */
static size_t decoding_limit(const struct connection *connection, size_t size)
{
    const struct core_limits *limits = &connection->server->config.limits;
    if (connection->peer.session == NULL) {
        return 8 * size + LARGEST_HELLO; /* Only a hello's list of ids can expand. */
    }
    return size + MIN(2 * MAX(limits->frame_bytes, LARGEST_HELLO), limits->memory_bytes / 2);
}

static void receive_frame(struct connection *connection, struct frame frame)
{
    struct server *server = connection->server;
    size_t room = decoding_limit(connection, frame.size);
    Wire__Request *request = message_decode_within(&wire__request__descriptor, frame.data,
                                                   frame.size, &server->arena, &room);
    connection->usage.unfinished_since_ms = 0;
    if (request != NULL) {
        receive_request(connection, request);
    } else if (room == 0) {
        connection_refuse(connection, WIRE__CODE__TOO_LARGE,
                          "a request has too many parts; send fewer at once, or raise the store's "
                          "--max-frame-bytes and --max-memory");
    } else if (server->arena.exhausted) {
        connection_refuse(connection, WIRE__CODE__UNAVAILABLE, "the store is out of memory");
    } else {
        connection_refuse(connection, WIRE__CODE__PROTOCOL,
                          "a frame is not a valid request; see muster.proto and docs/protocol.md");
    }
    arena_reset(&server->arena);
    native_of(connection)->reader.max_size = (uint32_t)server->config.limits.frame_bytes;
}

static void on_received(struct connection *connection, const uint8_t *data, size_t size)
{
    struct frame_reader *reader = &native_of(connection)->reader;
    struct frame input = {data, size};
    while (!connection->peer.dismissed) {
        struct frame frame;
        switch (frame_read(reader, &input, &frame)) {
        case FRAME_READY:
            receive_frame(connection, frame);
            if (scheduler_yield(connection, input)) {
                return;
            }
            break;
        case FRAME_NEEDS_MORE:
            return;
        case FRAME_NOT_MUSTER:
            connection_refuse(connection, WIRE__CODE__PROTOCOL,
                              "this port speaks Muster's protocol; connect with libmuster, "
                              "muster-run or storectl");
            return;
        case FRAME_TOO_LARGE:
            connection_refuse(connection, WIRE__CODE__TOO_LARGE,
                              PHRASE("a frame of %" PRIu32 " bytes is over the limit of %" PRIu32
                                     "; send less at once or raise the store's --max-frame-bytes",
                                     reader->declared_size, reader->max_size));
            return;
        case FRAME_NO_MEMORY:
            connection_refuse(connection, WIRE__CODE__UNAVAILABLE, "the store is out of memory");
            return;
        }
    }
}

static struct pending_input pending_input_of(struct connection *connection)
{
    const struct frame_reader *reader = &native_of(connection)->reader;
    return (struct pending_input){.bytes = reader->held, .unfinished = reader->prefix_seen > 0};
}

/*
 * Once a proxy has taken all its bytes, a client cannot otherwise see that its request is arriving.
 */
static void send_keepalive(struct connection *connection)
{
    send_reply(connection, &(Wire__Reply)WIRE__REPLY__INIT, NULL);
}

static void on_reply(struct connection *connection, const struct core_reply *reply)
{
    struct backup_transfer *transfer = connection->transfer;
    struct blob *body = transfer != NULL ? backup_transfer_reply(transfer, reply) : reply->body;
    if (body == NULL) {
        return;
    }
    Wire__Reply head = WIRE__REPLY__INIT;
    head.id = reply->id;
    head.flag = reply->last && connection->server->config.only_job != NULL;
    send_reply(connection, &head, body);
}

static void on_closed(struct connection *connection)
{
    frame_reader_reset(&native_of(connection)->reader);
    authorization_release(native_of(connection)->authorization);
    backup_transfer_free(connection->transfer);
}

const struct protocol NATIVE_PROTOCOL = {
    .carries_tokens = true,
    .size = sizeof(struct native),
    .opened = on_opened,
    .received = on_received,
    .pending_input = pending_input_of,
    .send_keepalive = send_keepalive,
    .reply = on_reply,
    .closed = on_closed,
};
