/*
 * PyTorch's protocol, from bytes to the core and back. An input is a script whose tags choose one
 * of two clients, and whose payloads are what they send.
 */
#include <sys/socket.h>
#include <unistd.h>

#include "proto/tcpstore_connection.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/script_tcpstore.h"
#include "tests/fuzz/stage.h"

enum {
    CLIENTS = 2,
    LARGEST_REQUEST = 1024
};

struct client {
    struct core *core;
    struct peer peer;
    int far_end;
    struct stream *stream;
    struct tcpstore_connection *connection;
};

static void expect_bytes(void *context, const void *data, size_t size)
{
    struct frame *original = context;
    assert(size <= original->size && memcmp(original->data, data, size) == 0);
    *original = (struct frame){original->data + size, original->size - size};
}

/* Each request must encode to the bytes that it came from. Returns how many bytes those are. */
static size_t read_in_pieces(struct frame all, size_t piece)
{
    struct tcpstore_reader reader = {.max_size = LARGEST_REQUEST, .validated = true};
    struct frame unread = all;
    enum tcpstore_result result = TCPSTORE_NEEDS_MORE;
    for (size_t at = 0; at < all.size && result != TCPSTORE_REFUSED; at += piece) {
        struct frame input = {all.data + at, MIN(piece, all.size - at)};
        struct tcpstore_request request;
        struct text why;
        while ((result = tcpstore_read(&reader, &input, &request, &why)) == TCPSTORE_READY) {
            tcpstore_write_request(&request, expect_bytes, &unread);
        }
    }
    tcpstore_reader_free(&reader);
    return all.size - unread.size;
}

static bool on_send(void *owner, Wire__Request *request, const struct tcpstore_request *origin)
{
    (void)origin;
    struct client *client = owner;
    core_receive(client->core, &client->peer, request);
    return true;
}

static void on_cancel(void *owner, uint64_t id)
{
    on_send(owner, MESSAGE(Request, request, .id = id, .cancel = true), NULL);
}

static void on_greeted(void *owner)
{
    struct client *client = owner;
    core_admit(client->core, &client->peer, "tcpstore");
}

static void on_failed(void *owner, const char *why)
{
    struct client *client = owner;
    fuzz_check_message(why);
    core_dismiss(client->core, &client->peer, WIRE__CODE__PROTOCOL, why);
}

static void connect_client(struct client *client, struct event_base *base)
{
    static const struct stream_handlers SILENT = {0}; /* The far end neither sends nor closes. */
    static const struct tcpstore_handlers HANDLERS = {
        .send = on_send, .cancel = on_cancel, .greeted = on_greeted, .failed = on_failed};
    int ends[2];
    assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    client->far_end = ends[1];
    client->stream = stream_new(base, ends[0], &SILENT, client);
    client->connection =
        tcpstore_connection_new(base, client->stream, LARGEST_REQUEST, &HANDLERS, client);
}

static void hang_up(struct client *client)
{
    if (client->connection != NULL) {
        tcpstore_connection_free(client->connection);
        client->connection = NULL;
        core_disconnect(client->core, &client->peer);
        stream_free(client->stream);
        close(client->far_end);
    }
}

static void answer(struct stage *stage, struct event_base *base)
{
    struct core_reply reply;
    while (core_next_reply(stage->core, &reply)) {
        struct client *client = OWNER(reply.peer, struct client, peer);
        if (reply.last) {
            hang_up(client);
        } else {
            tcpstore_connection_answer(client->connection, reply.id,
                                       message_decode(&wire__reply__descriptor, reply.body->data,
                                                      reply.body->size, &stage->arena));
        }
        blob_drop(reply.body);
        event_base_loop(base, EVLOOP_NONBLOCK);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct event_base *base;
    base = base != NULL ? base : loop_new();
    struct stage stage;
    stage_open(&stage, CORE_VOLATILE);
    struct client clients[CLIENTS] = {{.core = stage.core}, {.core = stage.core}};
    struct frame rest = {data, size};
    for (struct step step; script_next(&rest, &step);) {
        assert(read_in_pieces(step.payload, SCRIPT_CAPACITY) ==
               read_in_pieces(step.payload, 1U + step.tag / CLIENTS));
        struct client *client = &clients[step.tag % CLIENTS];
        if (client->connection == NULL) {
            connect_client(client, base);
        }
        tcpstore_connection_receive(client->connection, step.payload.data, step.payload.size);
        answer(&stage, base);
    }
    for (size_t i = 0; i < CLIENTS; i++) {
        hang_up(&clients[i]);
    }
    stage_close(&stage);
    return 0;
}

static const ProtobufCMessageDescriptor *untyped(struct step step)
{
    (void)step;
    return NULL;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    return script_mutate(untyped, data, size, most, seed);
}

void fuzz_seeds(void)
{
    for (int first = TCPSTORE_SET; first < TCPSTORE_OP_COUNT; first++) {
        struct script script = {0};
        script_add_tcpstore(&script, 0, TCPSTORE_VALIDATE);
        script_add_tcpstore(&script, 0, (enum tcpstore_op)first);
        for (int op = 0; op < TCPSTORE_OP_COUNT; op++) {
            script_add_tcpstore(&script, 1, (enum tcpstore_op)op);
        }
        fuzz_seed(script.bytes, script.size);
    }
}
