/* One connection's ordering, over a socket pair. The test stands in for the store. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/tcpstore_connection.h"

enum {
    MOST_SENT = 4096
};

struct rig {
    struct event_base *base;
    struct stream *stream;
    struct tcpstore_connection *connection; /* NULL once closed. */
    int client;
    struct text why;
    size_t sent_count;
    struct {
        uint64_t id;
        Wire__Request__OpCase op;
    } sent[MOST_SENT];
    uint64_t cancelled;
};

static bool on_send(void *owner, Wire__Request *request, const struct tcpstore_request *origin)
{
    (void)origin;
    struct rig *rig = owner;
    assert_true(rig->sent_count < MOST_SENT);
    rig->sent[rig->sent_count].id = request->id;
    rig->sent[rig->sent_count++].op = request->op_case;
    return true;
}

static void on_cancel(void *owner, uint64_t id)
{
    ((struct rig *)owner)->cancelled = id;
}

static void on_closed(void *owner, int error)
{
    (void)error;
    struct rig *rig = owner;
    tcpstore_connection_free(rig->connection);
    stream_free(rig->stream);
    rig->connection = NULL;
    rig->stream = NULL;
}

static void on_failed(void *owner, const char *why)
{
    text_add(&((struct rig *)owner)->why, "%s", why);
    on_closed(owner, 0);
}

static void on_received(void *owner, const uint8_t *data, size_t size)
{
    tcpstore_connection_receive(((struct rig *)owner)->connection, data, size);
}

static const struct stream_handlers STREAM_HANDLERS = {.received = on_received,
                                                       .closed = on_closed};
static const struct tcpstore_handlers HANDLERS = {
    .send = on_send, .cancel = on_cancel, .failed = on_failed};

static void turn(struct rig *rig)
{
    event_base_loop(rig->base, EVLOOP_NONBLOCK);
}

struct packet {
    size_t size;
    uint8_t data[64];
};

static void collect(void *context, const void *data, size_t size)
{
    struct packet *packet = context;
    memcpy(packet->data + packet->size, data, size);
    packet->size += size;
}

/* Sends `op` with the key "k", and the values "old" and "new", as far as it takes any. */
static void put(struct rig *rig, enum tcpstore_op op)
{
    ProtobufCBinaryData key = wire_bytes("k", 1);
    ProtobufCBinaryData values[] = {wire_bytes("old", 3), wire_bytes("new", 3)};
    bool keyless = op == TCPSTORE_VALIDATE || op == TCPSTORE_CANCEL_WAIT || op == TCPSTORE_PING;
    struct tcpstore_request request = {op, !keyless, &key, values, TCPSTORE_MAGIC};
    struct packet packet = {0};
    tcpstore_write_request(&request, collect, &packet);
    assert_int_equal(write(rig->client, packet.data, packet.size), packet.size);
}

static void ask(struct rig *rig, enum tcpstore_op op)
{
    put(rig, op);
    turn(rig);
}

static void answer_with(struct rig *rig, size_t index, const Wire__Reply *reply)
{
    tcpstore_connection_answer(rig->connection, rig->sent[index].id, reply);
    turn(rig);
}

static void answer(struct rig *rig, size_t index, int64_t number)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.number = number;
    answer_with(rig, index, &reply);
}

static void refuse(struct rig *rig, size_t index, Wire__Code code)
{
    Wire__Error error = WIRE__ERROR__INIT;
    error.code = code;
    error.message = wire_string("the reason");
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.error = &error;
    answer_with(rig, index, &reply);
}

static void assert_received(struct rig *rig, const char *expected, size_t size)
{
    char data[64];
    ssize_t got = read(rig->client, data, sizeof data);
    assert_int_equal(MAX(got, 0), size);
    assert_memory_equal(data, expected, size);
}

#define ASSERT_RECEIVED(rig, literal) assert_received(rig, literal, sizeof(literal) - 1)

static int set_up(void **state)
{
    struct rig *rig = *state = calloc(1, sizeof *rig);
    assert_non_null(rig);
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    rig->base = event_base_new();
    rig->client = ends[0];
    rig->stream = stream_new(rig->base, ends[1], &STREAM_HANDLERS, rig);
    rig->connection = tcpstore_connection_new(rig->base, rig->stream, 1000, &HANDLERS, rig);
    assert_non_null(rig->connection);
    ask(rig, TCPSTORE_VALIDATE);
    return 0;
}

static int tear_down(void **state)
{
    struct rig *rig = *state;
    on_closed(rig, 0);
    close(rig->client);
    event_base_free(rig->base);
    free(rig);
    return 0;
}

static void writes_go_ahead_and_replies_keep_their_order(void **state)
{
    struct rig *rig = *state;
    ask(rig, TCPSTORE_SET);
    ask(rig, TCPSTORE_ADD);
    ask(rig, TCPSTORE_APPEND);
    ask(rig, TCPSTORE_PING);
    ask(rig, TCPSTORE_QUEUE_PUSH);
    assert_int_equal(rig->sent_count, 3);
    ASSERT_RECEIVED(rig, "");

    answer(rig, 1, 7);
    ASSERT_RECEIVED(rig, "\7\0\0\0\0\0\0\0\xCE\xF7\x85\x3C");
    assert_int_equal(rig->sent[3].op, WIRE__REQUEST__OP_PUSH);
}

static void a_release_never_follows_a_cancellation(void **state)
{
    struct rig *rig = *state;
    ask(rig, TCPSTORE_WAIT);
    ask(rig, TCPSTORE_CANCEL_WAIT);
    assert_int_equal(rig->cancelled, rig->sent[0].id);
    ask(rig, TCPSTORE_BARRIER);
    answer(rig, 0, 0);
    ASSERT_RECEIVED(rig, "\1");

    answer(rig, 1, 0);
    ask(rig, TCPSTORE_CANCEL_WAIT);
    ASSERT_RECEIVED(rig, "\0\1");
    assert_int_equal(rig->cancelled, rig->sent[0].id);
}

static void requests_before_a_close_are_applied_in_order(void **state)
{
    struct rig *rig = *state;
    put(rig, TCPSTORE_WAIT);
    put(rig, TCPSTORE_ADD);
    put(rig, TCPSTORE_SET);
    shutdown(rig->client, SHUT_RDWR);
    turn(rig);

    assert_null(rig->connection);
    assert_string_equal(rig->why.chars, "");
    assert_int_equal(rig->cancelled, rig->sent[0].id);
    assert_int_equal(rig->sent[1].op, WIRE__REQUEST__OP_ADD);
    assert_int_equal(rig->sent[2].op, WIRE__REQUEST__OP_SET);
}

static void a_client_that_leaves_while_parked_is_noticed(void **state)
{
    struct rig *rig = *state;
    ask(rig, TCPSTORE_BARRIER);
    ask(rig, TCPSTORE_GET);
    shutdown(rig->client, SHUT_RDWR);
    turn(rig);
    assert_null(rig->connection);
    assert_int_equal(rig->cancelled, rig->sent[0].id);
}

static void a_missing_key_echoes_what_compare_set_expected(void **state)
{
    struct rig *rig = *state;
    ask(rig, TCPSTORE_COMPARE_SET);
    answer(rig, 0, 0);
    ASSERT_RECEIVED(rig, "\3\0\0\0\0\0\0\0old");
}

static void an_empty_queue_is_no_failure(void **state)
{
    struct rig *rig = *state;
    ask(rig, TCPSTORE_QUEUE_POP);
    answer(rig, 0, 0);
    ASSERT_RECEIVED(rig, "\0\0\0\0\0\0\0\0");
    assert_non_null(rig->connection);
}

static void a_failed_write_closes_before_any_later_reply(void **state)
{
    struct rig *rig = *state;
    ask(rig, TCPSTORE_SET);
    ask(rig, TCPSTORE_ADD);
    refuse(rig, 0, WIRE__CODE__TOO_LARGE);
    assert_null(rig->connection);
    assert_string_equal(rig->why.chars, "its write failed: the reason");
    ASSERT_RECEIVED(rig, "");
}

static void writes_cannot_outrun_the_store(void **state)
{
    struct rig *rig = *state;
    for (int i = 0; i < 1100; i++) {
        ask(rig, TCPSTORE_SET);
    }
    size_t passed = rig->sent_count;
    assert_in_range(passed, 1, 1099);
    for (size_t i = 0; i < passed; i++) {
        answer(rig, i, 0);
    }
    assert_int_equal(rig->sent_count, 1100);
}

static void replies_cannot_outrun_the_client(void **state)
{
    static uint8_t large[3 * 1024 * 1024];
    struct rig *rig = *state;
    ProtobufCBinaryData value = wire_bytes(large, sizeof large);
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.n_values = 1;
    reply.values = &value;
    for (int i = 0; i < 3; i++) {
        put(rig, TCPSTORE_GET);
    }
    turn(rig);
    answer_with(rig, 0, &reply);
    answer_with(rig, 1, &reply);
    assert_int_equal(rig->sent_count, 2);

    while (rig->sent_count == 2) {
        assert_int_not_equal(read(rig->client, large, sizeof large), 0);
        turn(rig);
    }
    assert_int_equal(rig->sent[2].op, WIRE__REQUEST__OP_GET);
}

static void input_behind_a_wait_is_bounded(void **state)
{
    struct rig *rig = *state;
    ask(rig, TCPSTORE_WAIT);
    for (int i = 0; i < 200 && rig->connection != NULL; i++) {
        ask(rig, TCPSTORE_GET);
    }
    assert_string_equal(rig->why.chars, "it sent too much behind a wait that has not ended");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(writes_go_ahead_and_replies_keep_their_order),
        TEST(a_release_never_follows_a_cancellation),
        TEST(requests_before_a_close_are_applied_in_order),
        TEST(a_client_that_leaves_while_parked_is_noticed),
        TEST(a_missing_key_echoes_what_compare_set_expected),
        TEST(an_empty_queue_is_no_failure),
        TEST(a_failed_write_closes_before_any_later_reply),
        TEST(writes_cannot_outrun_the_store),
        TEST(replies_cannot_outrun_the_client),
        TEST(input_behind_a_wait_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
