/* A lean client for peers whose replies have a known length, on the streams that Muster uses too.
 */
#pragma once

#include "tests/bench/crowd.h"

struct raw;

typedef void raw_handler(struct raw *raw, const uint8_t *reply, size_t size);

struct raw {
    struct visitor visitor;
    struct stream *stream;
    raw_handler *handler;
    size_t wanted;
    uint8_t *pieces;
    size_t held, capacity;
    uint32_t step; /* The driver's own. */
};

enum {
    UNTIL_NEWLINE = 0
};

struct raw *raw_of(struct visitor *visitor);
struct raw *raw_connect(struct visitor *visitor);

/* The next reply has `size` bytes, or ends with a newline. */
void raw_expect(struct raw *raw, size_t size, raw_handler *handler);

void raw_close(struct visitor *visitor);
struct stream_counts raw_counts(const struct visitor *visitor);

#define RAW_DRIVER(peer, work, enter, round)                                                       \
    {                                                                                              \
        peer, work, sizeof(struct raw), false, enter, round, visitor_done, raw_close, raw_counts   \
    }
