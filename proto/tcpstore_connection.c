/* Passes one TCPStore client's requests to the store, and keeps the replies in order. */
#include "proto/tcpstore_connection.h"

#include <event2/event_struct.h>

#include "proto/backlog.h"
#include "proto/operation.h"
#include "proto/tcpstore_native.h"

/* A client must wait once this many of its writes, or bytes, are unanswered. */
enum {
    MOST_WRITES = 1024,
    MOST_WRITE_BYTES = 4 * 1024 * 1024,
};

/* The lowest bit of a request's id marks a write, so writes need no record of their own. */
enum {
    WRITE_BIT = 1
};

static const char NO_MEMORY[] = "there is no memory for it";

struct tcpstore_connection {
    struct stream *stream;
    struct event later; /* Resumes serving from the loop, after an answer or a congestion. */
    const struct tcpstore_handlers *handlers;
    void *owner;
    struct tcpstore_reader reader;
    struct backlog backlog;

    uint64_t sequence;
    struct awaited {
        uint64_t id; /* 0 if no reply is due. */
        enum tcpstore_op op;
        ProtobufCBinaryData expected;
    } awaited;
    /* Unanswered writes, and the bytes written since there were none. */
    size_t writes, write_bytes;

    bool held, hung_up;
    bool failed, reported;
    char *why; /* NULL if there was no memory for it. */
};

static void fail(struct tcpstore_connection *connection, const char *why)
{
    if (!connection->failed) {
        connection->failed = true;
        connection->why = strdup(why);
    }
}

static void write_bytes(void *context, const void *data, size_t size)
{
    struct tcpstore_connection *connection = context;
    stream_write(connection->stream, data, size);
}

static void write_reply(struct tcpstore_connection *connection, enum tcpstore_op op,
                        struct tcpstore_reply reply)
{
    if (!connection->hung_up && !connection->failed) {
        tcpstore_write_reply(op, &reply, write_bytes, connection);
    }
}

static bool is_parked(const struct tcpstore_connection *connection)
{
    return connection->awaited.op == TCPSTORE_WAIT || connection->awaited.op == TCPSTORE_BARRIER;
}

static void stop_awaiting(struct tcpstore_connection *connection)
{
    free(connection->awaited.expected.data);
    connection->awaited = (struct awaited){0};
}

/*
 * Stops waiting for the reply and cancels its wait, so that "released" never follows "cancelled".
 */
static void give_up_reply(struct tcpstore_connection *connection)
{
    uint64_t wait = is_parked(connection) ? connection->awaited.id : 0;
    stop_awaiting(connection);
    if (wait != 0) {
        connection->handlers->cancel(connection->owner, wait);
    }
}

static bool await_reply(struct tcpstore_connection *connection, uint64_t id,
                        const struct tcpstore_request *request)
{
    connection->awaited = (struct awaited){.id = id, .op = request->op};
    if (request->op != TCPSTORE_COMPARE_SET || request->values[0].len == 0) {
        return true;
    }
    ProtobufCBinaryData expected = request->values[0];
    uint8_t *copy = malloc(expected.len);
    if (copy == NULL) {
        return false;
    }
    connection->awaited.expected =
        wire_bytes(memcpy(copy, expected.data, expected.len), expected.len);
    return true;
}

static bool pass_on(struct tcpstore_connection *connection, const struct tcpstore_request *request,
                    Wire__Request *native)
{
    if (connection->hung_up && !request_changes_state(native)) {
        return true;
    }
    native->id = ++connection->sequence << 1;
    if (!tcpstore_has_reply((uint8_t)request->op)) {
        native->id |= WRITE_BIT;
        connection->writes++;
        for (size_t i = 0; i < request->key_count; i++) {
            connection->write_bytes += request->keys[i].len + request->values[i].len;
        }
    } else if (!await_reply(connection, native->id, request)) {
        return false;
    }
    return connection->handlers->send(connection->owner, native, request);
}

static void serve(struct tcpstore_connection *connection, const struct tcpstore_request *request)
{
    struct tcpstore_native native;
    if (tcpstore_to_native(request, &native)) {
        if (!pass_on(connection, request, &native.request)) {
            stop_awaiting(connection);
            fail(connection, NO_MEMORY);
        }
    } else if (request->op == TCPSTORE_VALIDATE) {
        if (connection->handlers->greeted != NULL) {
            connection->handlers->greeted(connection->owner);
        }
    } else if (request->op == TCPSTORE_CANCEL_WAIT) {
        if (connection->awaited.id != 0 && connection->handlers->timed_out != NULL) {
            connection->handlers->timed_out(connection->owner);
        }
        give_up_reply(connection);
        write_reply(connection, request->op, (struct tcpstore_reply){.number = 1});
    } else {
        if (connection->handlers->pinged != NULL) {
            connection->handlers->pinged(connection->owner, (uint32_t)request->number);
        }
        write_reply(connection, request->op, (struct tcpstore_reply){.number = request->number});
    }
}

static bool may_start(struct tcpstore_connection *connection, uint8_t opcode)
{
    if (connection->held) {
        return false;
    }
    if (!tcpstore_has_reply(opcode)) {
        return connection->writes < MOST_WRITES && connection->write_bytes < MOST_WRITE_BYTES;
    }
    if (connection->awaited.id != 0) {
        return opcode == TCPSTORE_CANCEL_WAIT && is_parked(connection);
    }
    return !stream_is_congested(connection->stream, &connection->later);
}

/* Serves requests from the front of `input` until one has to wait. */
static void consume(struct tcpstore_connection *connection, struct frame *input)
{
    struct text why;
    enum tcpstore_result result = TCPSTORE_READY;
    while (result == TCPSTORE_READY && !connection->failed) {
        if (connection->hung_up) {
            give_up_reply(connection);
        } else if (input->size > 0 && tcpstore_between_requests(&connection->reader) &&
                   !may_start(connection, input->data[0])) {
            return;
        }
        struct tcpstore_request request;
        result = tcpstore_read(&connection->reader, input, &request, &why);
        if (result == TCPSTORE_READY) {
            serve(connection, &request);
        } else if (result == TCPSTORE_REFUSED) {
            fail(connection, why.chars);
        }
    }
}

static void add_to_backlog(struct tcpstore_connection *connection, struct frame input)
{
    size_t size = backlog_size(&connection->backlog) + input.size;
    if (size > connection->reader.max_size && is_parked(connection)) {
        fail(connection, "it sent too much behind a wait that has not ended");
    } else if (!backlog_add(&connection->backlog, input)) {
        fail(connection, NO_MEMORY);
    }
}

static void consume_backlog(struct tcpstore_connection *connection)
{
    struct frame input = backlog_front(&connection->backlog);
    if (input.size > 0) {
        consume(connection, &input);
        backlog_keep(&connection->backlog, input.size);
    }
}

/*
 * Pauses or resumes reading, or reports a failure. If it returns false, the connection may be gone.
 */
static bool settle(struct tcpstore_connection *connection)
{
    bool behind = backlog_size(&connection->backlog) > 0;
    if (!connection->failed) {
        /* Keeps reading during a wait, since that is the only way to see the client hang up. */
        stream_pause(connection->stream, behind && !is_parked(connection));
        return true;
    }
    if (!connection->reported) {
        connection->reported = true;
        const char *why = connection->why != NULL ? connection->why : NO_MEMORY;
        connection->handlers->failed(connection->owner, why);
    }
    return false;
}

bool tcpstore_connection_receive(struct tcpstore_connection *connection, const uint8_t *data,
                                 size_t size)
{
    struct frame input = {data, size};
    if (backlog_size(&connection->backlog) == 0) {
        consume(connection, &input);
    }
    if (input.size > 0 && !connection->failed) {
        add_to_backlog(connection, input);
    }
    return settle(connection);
}

size_t tcpstore_connection_held(const struct tcpstore_connection *connection)
{
    return connection->backlog.end + connection->reader.held + connection->awaited.expected.len;
}

bool tcpstore_connection_is_owed(const struct tcpstore_connection *connection)
{
    return !tcpstore_between_requests(&connection->reader);
}

static void on_later(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    consume_backlog(argument);
    settle(argument);
}

struct tcpstore_connection *tcpstore_connection_new(struct event_base *base, struct stream *stream,
                                                    size_t max_request_size,
                                                    const struct tcpstore_handlers *handlers,
                                                    void *owner)
{
    struct tcpstore_connection *connection = malloc(sizeof *connection);
    if (connection != NULL) {
        *connection = (struct tcpstore_connection){.stream = stream,
                                                   .handlers = handlers,
                                                   .owner = owner,
                                                   .reader.max_size = max_request_size};
        event_assign(&connection->later, base, -1, 0, on_later, connection);
    }
    return connection;
}

void tcpstore_connection_free(struct tcpstore_connection *connection)
{
    if (connection == NULL) {
        return;
    }
    connection->hung_up = true;
    consume_backlog(connection);
    give_up_reply(connection);
    event_del(&connection->later);
    tcpstore_reader_free(&connection->reader);
    backlog_keep(&connection->backlog, 0);
    free(connection->why);
    free(connection);
}

void tcpstore_connection_hold(struct tcpstore_connection *connection, bool held)
{
    connection->held = held;
    if (!held) {
        event_active(&connection->later, EV_TIMEOUT, 0);
    }
}

static void fail_request(struct tcpstore_connection *connection, const char *name,
                         const Wire__Error *error)
{
    struct text why = {0};
    text_add(&why, "its %s failed: %s", name, error->message);
    fail(connection, why.chars);
}

void tcpstore_connection_answer(struct tcpstore_connection *connection, uint64_t id,
                                const Wire__Reply *reply)
{
    const struct awaited *awaited = &connection->awaited;
    if ((id & WRITE_BIT) != 0) {
        if (--connection->writes == 0) {
            connection->write_bytes = 0;
        }
        if (reply->error != NULL) {
            fail_request(connection, "write", reply->error);
        }
    } else if (id == awaited->id && id != 0) {
        struct tcpstore_reply translated;
        if (tcpstore_from_native(awaited->op, &awaited->expected, reply, &translated)) {
            write_reply(connection, awaited->op, translated);
        } else {
            fail_request(connection, tcpstore_op_name(awaited->op), reply->error);
        }
        stop_awaiting(connection);
    }
    /* A timer of zero lets the loop serve others between two requests of a long backlog. */
    if (connection->failed || (backlog_size(&connection->backlog) > 0 &&
                               event_add(&connection->later, &(struct timeval){0}) != 0)) {
        event_active(&connection->later, EV_TIMEOUT, 0);
    }
}
