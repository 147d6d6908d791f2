/*
 * Framing, fed with bytes so that it needs no socket. Each side of a connection sends the magic,
 * then frames: a 32-bit big-endian length and that many bytes of one message.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    FRAME_MAGIC_SIZE = 8,
    FRAME_PREFIX_SIZE = 4
};

extern const uint8_t FRAME_MAGIC[FRAME_MAGIC_SIZE];

enum frame_result {
    FRAME_READY,
    FRAME_NEEDS_MORE,
    FRAME_NOT_MUSTER, /* The magic is wrong. */
    FRAME_TOO_LARGE,
    FRAME_NO_MEMORY,
};

struct frame {
    const uint8_t *data;
    size_t size;
};

/* Takes `size` bytes, which it must have, off the front. */
static inline const uint8_t *frame_take(struct frame *input, size_t size)
{
    input->data += size;
    input->size -= size;
    return input->data - size;
}

/* Set `max_size` and leave the rest zero. It buffers only a frame that comes in pieces. */
struct frame_reader {
    uint32_t max_size;
    uint32_t declared_size;
    uint8_t magic_seen;
    uint8_t prefix_seen;
    uint8_t *pieces;
    size_t held, capacity;
};

/* Takes the next frame off the front of `input`. The frame is valid until the next call. */
enum frame_result frame_read(struct frame_reader *reader, struct frame *input, struct frame *frame);

/* Forgets everything but the limit, ready for a new connection. */
void frame_reader_reset(struct frame_reader *reader);

void frame_put_prefix(uint8_t prefix[FRAME_PREFIX_SIZE], size_t size);
