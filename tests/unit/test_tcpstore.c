/* The TCPStore codec, against bytes written out by hand and against its own encoder. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/array.h"
#include "proto/message.h"
#include "proto/tcpstore.h"

#define GREETING "\x00\xCE\xF7\x85\x3C"
#define SIZE(byte) byte "\0\0\0\0\0\0\0"
#define BYTES(literal) ((struct frame){(const uint8_t *)(literal), sizeof(literal) - 1})

struct bytes {
    uint8_t *data;
    size_t size, capacity;
};

static void collect(void *context, const void *data, size_t size)
{
    struct bytes *bytes = context;
    assert_true(ARRAY_RESERVE(bytes->data, bytes->capacity, bytes->size + size));
    memcpy(bytes->data + bytes->size, data, size);
    bytes->size += size;
}

static void assert_bytes(struct bytes *bytes, struct frame expected)
{
    assert_int_equal(bytes->size, expected.size);
    assert_memory_equal(bytes->data, expected.data, expected.size);
    free(bytes->data);
}

/* Feeds `input` in pieces of up to `most` bytes, and encodes each request again into `echo`. */
static enum tcpstore_result feed(struct frame input, size_t most, unsigned seed, struct bytes *echo,
                                 struct text *why)
{
    struct tcpstore_reader reader = {.max_size = (size_t)16 * 1024 * 1024};
    enum tcpstore_result result = TCPSTORE_NEEDS_MORE;
    for (size_t at = 0; at < input.size && result != TCPSTORE_REFUSED;) {
        size_t size = 1 + (size_t)rand_r(&seed) % most;
        struct frame piece = {input.data + at, MIN(size, input.size - at)};
        at += piece.size;
        struct tcpstore_request request;
        while ((result = tcpstore_read(&reader, &piece, &request, why)) == TCPSTORE_READY) {
            tcpstore_write_request(&request, collect, echo);
        }
        assert_true(reader.capacity <= 2 * at + 4);
    }
    tcpstore_reader_free(&reader);
    return result;
}

/* clang-format off */
static const char EVERY_OPERATION[] = GREETING
    "\x01" SIZE("\2") "/k" SIZE("\1") "v"                                      /* SET */
    "\x02" SIZE("\1") "k" SIZE("\0") SIZE("\3") "new"                          /* COMPARE_SET */
    "\x03" SIZE("\0")                                                          /* GET */
    "\x04" SIZE("\1") "k\xFE\xFF\xFF\xFF\xFF\xFF\xFF\xFF"                      /* ADD */
    "\x05" SIZE("\0")                                                          /* CHECK */
    "\x06" SIZE("\2") SIZE("\1") "x" SIZE("\1") "y"                            /* WAIT */
    "\x07"                                                                     /* NUM_KEYS */
    "\x08" SIZE("\1") "k"                                                      /* DELETE */
    "\x09" SIZE("\1") "k" SIZE("\0")                                           /* APPEND */
    "\x0A" SIZE("\1") SIZE("\1") "k"                                           /* MULTI_GET */
    "\x0B" SIZE("\2") SIZE("\1") "x" SIZE("\1") "1" SIZE("\1") "y" SIZE("\0")  /* MULTI_SET */
    "\x0C"                                                                     /* CANCEL_WAIT */
    "\x0D\x39\x30\0\0"                                                         /* PING */
    "\x0E" SIZE("\1") "q" SIZE("\1") "i"                                       /* QUEUE_PUSH */
    "\x0F" SIZE("\1") "q"                                                      /* QUEUE_POP */
    "\x10" SIZE("\1") "q"                                                      /* QUEUE_LEN */
    "\x11"                                                                     /* LIST_KEYS */
    "\x12" SIZE("\1") "k" SIZE("\x08");                                        /* BARRIER */
/* clang-format on */

static void every_operation_is_read_with_its_fields(void **state)
{
    (void)state;
    struct tcpstore_reader reader = {.max_size = 100};
    struct frame input = BYTES(EVERY_OPERATION);
    struct text why = {0};
    struct tcpstore_request request;
    for (int op = 0; op < TCPSTORE_OP_COUNT; op++) {
        assert_int_equal(tcpstore_read(&reader, &input, &request, &why), TCPSTORE_READY);
        assert_int_equal(request.op, op);
        if (op == TCPSTORE_COMPARE_SET) {
            assert_int_equal(request.values[0].len, 0);
            assert_true(wire_bytes_equal(request.values[1], wire_bytes("new", 3)));
        } else if (op == TCPSTORE_MULTI_SET) {
            assert_int_equal(request.key_count, 2);
            assert_true(wire_bytes_equal(request.keys[1], wire_bytes("y", 1)));
            assert_true(wire_bytes_equal(request.values[0], wire_bytes("1", 1)));
        } else if (op == TCPSTORE_ADD || op == TCPSTORE_PING) {
            assert_int_equal(request.number, op == TCPSTORE_ADD ? -2 : 12345);
        }
    }
    assert_int_equal(tcpstore_read(&reader, &input, &request, &why), TCPSTORE_NEEDS_MORE);
    assert_null(reader.pieces);
    assert_null(reader.many);
}

static void requests_may_be_split_anywhere(void **state)
{
    (void)state;
    for (unsigned most = 1; most < 200; most++) {
        struct bytes echo = {0};
        struct text why = {0};
        assert_int_equal(feed(BYTES(EVERY_OPERATION), most, most, &echo, &why),
                         TCPSTORE_NEEDS_MORE);
        assert_bytes(&echo, BYTES(EVERY_OPERATION));
    }
}

static void damaged_input_reads_the_same_however_it_is_split(void **state)
{
    (void)state;
    for (unsigned round = 0, seed = 1; round < 5000; round++) {
        uint8_t damaged[sizeof EVERY_OPERATION];
        memcpy(damaged, EVERY_OPERATION, sizeof damaged);
        for (int i = 0; i < 3; i++) {
            size_t at = (size_t)rand_r(&seed) % sizeof damaged;
            damaged[at] = (uint8_t)(rand_r(&seed) % 24);
        }
        struct frame input = {damaged, sizeof damaged};
        struct bytes whole = {0};
        struct bytes split = {0};
        struct text why = {0};
        assert_int_equal(feed(input, INT32_MAX, 1, &whole, &why),
                         feed(input, 1 + round % 9, round, &split, &why));
        assert_bytes(&split, (struct frame){damaged, whole.size});
        free(whole.data);
    }
}

static void assert_refused(struct frame input, const char *reason)
{
    struct bytes echo = {0};
    struct text why = {0};
    assert_int_equal(feed(input, 1, 0, &echo, &why), TCPSTORE_REFUSED);
    assert_non_null(strstr(why.chars, reason));
    free(echo.data);
}

static void bad_input_is_refused_with_the_reason(void **state)
{
    (void)state;
    assert_refused(BYTES("G"), "greeting");
    assert_refused(BYTES("\x07"), "greeting");
    assert_refused(BYTES("\x16\x03\x01"), "TORCH_TCPSTORE_TLS_");
    assert_refused(BYTES("\x00\x05\0\0\0"), "older than 2.3");
    assert_refused(BYTES(GREETING GREETING), "second time");
    assert_refused(BYTES(GREETING "\x13"), "unknown operation 19");
    assert_refused(BYTES(GREETING "\x03\x01\x20\0\0\0\0\0\0"),
                   "GET has 8193 bytes in a key, but the limit is 8192");
    assert_refused(BYTES(GREETING "\x01" SIZE("\0") "\x01\0\x80\0\0\0\0\0"),
                   "SET has 8388609 bytes in a value, but the limit is 8388608");
    assert_refused(BYTES(GREETING "\x06\x01\0\x02\0\0\0\0\0"),
                   "WAIT has 131073 keys, but the limit is 131072");
    assert_refused(BYTES(GREETING "\x03\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF"), "limit");
}

static void sizes_at_the_limits_reserve_no_memory(void **state)
{
    (void)state;
    struct tcpstore_reader reader = {.max_size = SIZE_MAX};
    struct frame input = BYTES(GREETING "\x0B\0\0\x02\0\0\0\0\0" SIZE("\0") "\0\0\x80\0\0\0\0\0");
    struct text why = {0};
    struct tcpstore_request request;
    assert_int_equal(tcpstore_read(&reader, &input, &request, &why), TCPSTORE_READY);
    assert_int_equal(tcpstore_read(&reader, &input, &request, &why), TCPSTORE_NEEDS_MORE);
    assert_true(reader.capacity < 64);
    assert_null(reader.many);
    tcpstore_reader_free(&reader);
}

static void a_whole_request_has_a_limit_too(void **state)
{
    (void)state;
    struct tcpstore_reader reader = {.max_size = 20, .validated = true};
    struct frame input = BYTES("\x03" SIZE("\x0B") "elevenbytes\x03" SIZE("\x0C"));
    struct text why = {0};
    struct tcpstore_request request;
    assert_int_equal(tcpstore_read(&reader, &input, &request, &why), TCPSTORE_READY);
    assert_int_equal(tcpstore_read(&reader, &input, &request, &why), TCPSTORE_REFUSED);
    assert_string_equal(why.chars, "its GET has 21 bytes or more, but the limit is 20");
}

static void assert_reply(enum tcpstore_op op, int64_t number, size_t count, struct frame expected)
{
    const ProtobufCBinaryData values[] = {wire_bytes("x", 1), wire_bytes(NULL, 0)};
    struct bytes bytes = {0};
    tcpstore_write_reply(op, &(struct tcpstore_reply){number, count, values}, collect, &bytes);
    assert_bytes(&bytes, expected);
}

static void replies_have_the_form_of_their_operation(void **state)
{
    (void)state;
    assert_reply(TCPSTORE_CHECK, 1, 0, BYTES("\1"));
    assert_reply(TCPSTORE_PING, 12345, 0, BYTES("\x39\x30\0\0"));
    assert_reply(TCPSTORE_ADD, -1, 0, BYTES("\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF"));
    assert_reply(TCPSTORE_MULTI_GET, 0, 2, BYTES(SIZE("\1") "x" SIZE("\0")));
    assert_reply(TCPSTORE_LIST_KEYS, 2, 2, BYTES(SIZE("\2") SIZE("\1") "x" SIZE("\0")));
    assert_reply(TCPSTORE_QUEUE_POP, 3, 1, BYTES(SIZE("\3") SIZE("\1") "x"));
    assert_reply(TCPSTORE_QUEUE_POP, 0, 0, BYTES(SIZE("\0")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_operation_is_read_with_its_fields),
        cmocka_unit_test(requests_may_be_split_anywhere),
        cmocka_unit_test(damaged_input_reads_the_same_however_it_is_split),
        cmocka_unit_test(bad_input_is_refused_with_the_reason),
        cmocka_unit_test(sizes_at_the_limits_reserve_no_memory),
        cmocka_unit_test(a_whole_request_has_a_limit_too),
        cmocka_unit_test(replies_have_the_form_of_their_operation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
