#include "tests/bench/raw.h"

#include <errno.h>

#include "base/array.h"
#include "proto/socket.h"

struct raw *raw_of(struct visitor *visitor)
{
    return OWNER(visitor, struct raw, visitor);
}

static bool is_whole(const struct raw *raw, const uint8_t *data, size_t size)
{
    return raw->wanted == UNTIL_NEWLINE ? data[size - 1] == '\n' : size >= raw->wanted;
}

static void on_received(void *owner, const uint8_t *data, size_t size)
{
    struct raw *raw = owner;
    if (raw->held > 0 || !is_whole(raw, data, size)) {
        if (!ARRAY_RESERVE(raw->pieces, raw->capacity, MAX(raw->held + size, raw->wanted))) {
            die("out of memory");
        }
        memcpy(raw->pieces + raw->held, data, size);
        data = raw->pieces;
        size = raw->held += size;
    }
    if (!is_whole(raw, data, size)) {
        return;
    }
    raw_handler *handler = raw->handler;
    if (handler == NULL || (raw->wanted != UNTIL_NEWLINE && size != raw->wanted)) {
        die("the peer sent more than was asked for");
    }
    raw->handler = NULL;
    handler(raw, data, size);
    free(raw->pieces);
    raw->pieces = NULL;
    raw->held = raw->capacity = 0;
}

static void on_closed(void *owner, int error)
{
    (void)owner;
    die("the peer closed a connection: %s", strerror(error));
}

struct raw *raw_connect(struct visitor *visitor)
{
    static const struct stream_handlers HANDLERS = {.received = on_received, .closed = on_closed};
    const char *addr = visitor->crowd->options->addr;
    struct address address;
    struct endpoints endpoints;
    struct text why;
    if (!address_parse(addr, strlen(addr), DEFAULT_PORT, &address, &why) ||
        !address_resolve(&address, &endpoints, &why)) {
        die("%s", why.chars);
    }
    int fd = socket_connect(&endpoints.items[0]);
    if (fd < 0) {
        die("cannot connect to %s: %s", ADDRESS(&address), strerror(errno));
    }
    struct raw *raw = raw_of(visitor);
    raw->stream = or_die(stream_new(visitor->crowd->base, fd, &HANDLERS, raw));
    return raw;
}

void raw_expect(struct raw *raw, size_t size, raw_handler *handler)
{
    raw->wanted = size;
    raw->handler = handler;
    raw->visitor.crowd->round_trips++;
}

void raw_close(struct visitor *visitor)
{
    stream_free(raw_of(visitor)->stream);
    visitor_done(visitor);
}

struct stream_counts raw_counts(const struct visitor *visitor)
{
    return stream_counts(((const struct raw *)visitor)->stream);
}
