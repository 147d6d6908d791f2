/* The echo server, which shows what the kernel alone costs, and Valkey. */
#include "tests/bench/raw.h"

static const char GREETING[16] = "0123456789abcde";

static void check_echo(const uint8_t *reply)
{
    if (memcmp(reply, GREETING, sizeof GREETING) != 0) {
        die("the echo came back wrong");
    }
}

static void send_echo(struct raw *raw, raw_handler *handler)
{
    stream_write(raw->stream, GREETING, sizeof GREETING);
    raw_expect(raw, sizeof GREETING, handler);
}

static void on_echo(struct raw *raw, const uint8_t *reply, size_t size)
{
    (void)size;
    check_echo(reply);
    visitor_done(&raw->visitor);
}

static void echo(struct visitor *visitor)
{
    send_echo(raw_of(visitor), on_echo);
}

static void on_first_echo(struct raw *raw, const uint8_t *reply, size_t size)
{
    visitor_greeted(&raw->visitor);
    if (raw->visitor.crowd->workload.layout == NULL) {
        on_echo(raw, reply, size);
        return;
    }
    /* The least that a bring-up can be: one exchange to learn a rank, and one to trade ids. */
    check_echo(reply);
    echo(&raw->visitor);
}

static void enter_echo(struct visitor *visitor)
{
    send_echo(raw_connect(visitor), on_first_echo);
}

static void on_pong(struct raw *raw, const uint8_t *reply, size_t size)
{
    if (size != strlen("+PONG\r\n") || memcmp(reply, "+PONG\r\n", size) != 0) {
        die("Valkey answered %s", QUOTED_BYTES(reply, size));
    }
    visitor_greeted(&raw->visitor);
    visitor_done(&raw->visitor);
}

static void enter_valkey(struct visitor *visitor)
{
    static const char PING[] = "*1\r\n$4\r\nPING\r\n";
    struct raw *raw = raw_connect(visitor);
    stream_write(raw->stream, PING, strlen(PING));
    raw_expect(raw, UNTIL_NEWLINE, on_pong);
}

static void on_incremented(struct raw *raw, const uint8_t *reply, size_t size)
{
    if (reply[0] != ':') {
        die("Valkey answered %s", QUOTED_BYTES(reply, size));
    }
    raw->visitor.crowd->sum += strtoull((const char *)reply + 1, NULL, 10);
    visitor_done(&raw->visitor);
}

static void increment(struct visitor *visitor)
{
    static const char INCR[] = "*2\r\n$4\r\nINCR\r\n$7\r\ncounter\r\n";
    stream_write(raw_of(visitor)->stream, INCR, strlen(INCR));
    raw_expect(raw_of(visitor), UNTIL_NEWLINE, on_incremented);
}

const struct driver SIMPLE_DRIVERS[] = {
    RAW_DRIVER("echo", "bringup", enter_echo, NULL),
    RAW_DRIVER("echo", "barrier", enter_echo, echo),
    RAW_DRIVER("valkey", "add", enter_valkey, increment),
    {0},
};
