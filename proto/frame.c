/* Splits a byte stream into length-prefixed frames. */
#include "proto/frame.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/macros.h"

/*
 * No text protocol starts with the first byte, and the line ending makes a text server answer at
 * once.
 */
const uint8_t FRAME_MAGIC[FRAME_MAGIC_SIZE] = {0x8d, 'M', 'U', 'S', 'T', 'R', '\r', '\n'};

static void drop_pieces(struct frame_reader *reader)
{
    free(reader->pieces);
    reader->pieces = NULL;
    reader->held = reader->capacity = 0;
}

static enum frame_result read_prefix(struct frame_reader *reader, struct frame *input)
{
    for (; reader->magic_seen < FRAME_MAGIC_SIZE && input->size > 0; reader->magic_seen++) {
        if (*frame_take(input, 1) != FRAME_MAGIC[reader->magic_seen]) {
            return FRAME_NOT_MUSTER;
        }
    }
    if (reader->prefix_seen == 0) {
        drop_pieces(reader);
    }
    for (; reader->prefix_seen < FRAME_PREFIX_SIZE && input->size > 0; reader->prefix_seen++) {
        reader->declared_size = reader->declared_size << 8 | *frame_take(input, 1);
    }
    if (reader->prefix_seen < FRAME_PREFIX_SIZE) {
        return FRAME_NEEDS_MORE;
    }
    return reader->declared_size > reader->max_size ? FRAME_TOO_LARGE : FRAME_READY;
}

enum frame_result frame_read(struct frame_reader *reader, struct frame *input, struct frame *frame)
{
    enum frame_result result = read_prefix(reader, input);
    if (result != FRAME_READY) {
        return result;
    }
    size_t size = reader->declared_size;
    if (reader->held == 0 && input->size >= size) {
        *frame = (struct frame){frame_take(input, size), size};
    } else {
        /* Memory grows with the bytes that have come, never with the size that was declared. */
        size_t piece = MIN(input->size, size - reader->held);
        if (piece == 0) {
            return FRAME_NEEDS_MORE;
        }
        if (!ARRAY_RESERVE(reader->pieces, reader->capacity, reader->held + piece)) {
            return FRAME_NO_MEMORY;
        }
        memcpy(reader->pieces + reader->held, frame_take(input, piece), piece);
        reader->held += piece;
        if (reader->held < size) {
            return FRAME_NEEDS_MORE;
        }
        *frame = (struct frame){reader->pieces, size};
    }
    reader->prefix_seen = 0;
    return FRAME_READY;
}

void frame_reader_reset(struct frame_reader *reader)
{
    drop_pieces(reader);
    *reader = (struct frame_reader){.max_size = reader->max_size};
}

void frame_put_prefix(uint8_t prefix[FRAME_PREFIX_SIZE], size_t size)
{
    uint32_t word = htobe32((uint32_t)size);
    memcpy(prefix, &word, sizeof word);
}
