/* Encoding and decoding the messages of muster.proto, and converting their parts. */
#pragma once

#include "base/arena.h"
#include "base/blob.h"
#include "base/ranks.h"
#include "proto/frame.h"
#include "proto/muster.pb-c.h"

enum {
    PROTOCOL_VERSION = 1,
    SESSION_ID_SIZE = 16,
    /* The most bytes in the name of a job, host, topology, group or collective. */
    LONGEST_NAME = 255,
    MOST_MEMBER_WITNESSES = 7,
    MOST_SPARE_WITNESSES = 4,
    DEFAULT_LEASE_MS = 10 * 1000,
    /*
     * A store adds this to the lease of each session that it loads. It gives the client time to
     * give up on the silent store and find its successor.
     */
    RESTART_GRACE_MS = 10 * 1000
};

/* A request's timeout when only a cancellation should end its wait. */
#define WAIT_FOREVER UINT32_MAX

/* A request for operation NAME with `message` in `field`. It lasts until the end of the block. */
#define REQUEST(NAME, field, message)                                                              \
    (&(Wire__Request){.base = PROTOBUF_C_MESSAGE_INIT(&wire__request__descriptor),                 \
                      .op_case = WIRE__REQUEST__OP_##NAME,                                         \
                      .field = (message)})

/* Both return NULL without memory. The second encodes a Reply that holds only the error. */
struct blob *message_encode(const ProtobufCMessage *message);
struct blob *message_encode_error(Wire__Error error);

/* The message lives in `arena`. NULL if the bytes are malformed or the arena is exhausted. */
void *message_decode(const ProtobufCMessageDescriptor *type, const uint8_t *data, size_t size,
                     struct arena *arena);

/*
 * Like message_decode(), but takes at most `*room` bytes of the arena and deducts them. `*room`
 * becomes 0 if it was too little.
 */
void *message_decode_within(const ProtobufCMessageDescriptor *type, const uint8_t *data,
                            size_t size, struct arena *arena, size_t *room);

/*
 * Takes the next frame off the front of `input` and decodes it. `*message` is NULL if the frame is
 * not whole yet. False if the input is malformed or too large, or memory has run out.
 */
bool message_read(struct frame_reader *reader, struct frame *input,
                  const ProtobufCMessageDescriptor *type, struct arena *arena, void **message);

/* An initialised message in `arena`, or NULL. */
void *message_new(const ProtobufCMessageDescriptor *type, struct arena *arena);

/*
 * The functions below borrow their arguments. They cast const away because generated structs have
 * no const fields; encoding only reads them.
 */

static inline ProtobufCBinaryData wire_bytes(const void *data, size_t size)
{
    return (ProtobufCBinaryData){.len = size, .data = (uint8_t *)data};
}

static inline char *wire_string(const char *string)
{
    return (char *)(string != NULL ? string : "");
}

static inline bool wire_bytes_equal(ProtobufCBinaryData left, ProtobufCBinaryData right)
{
    return left.len == right.len && (left.len == 0 || memcmp(left.data, right.data, left.len) == 0);
}

/* Takes a line off the front of `text`, and returns it without its end. */
static inline ProtobufCBinaryData wire_take_line(ProtobufCBinaryData *text)
{
    const uint8_t *end = text->len > 0 ? memchr(text->data, '\n', text->len) : NULL;
    ProtobufCBinaryData line = {.data = text->data,
                                .len = end != NULL ? (size_t)(end - text->data) : text->len};
    *text = end != NULL ? wire_bytes(end + 1, text->len - line.len - 1) : wire_bytes(NULL, 0);
    return line;
}

static inline Wire__Error wire_error(Wire__Code code, const char *message)
{
    Wire__Error error = WIRE__ERROR__INIT;
    error.code = code;
    error.message = wire_string(message);
    return error;
}

Wire__Ranks wire_ranks(const struct ranks *ranks);

/* False if the runs are malformed or reach `bound`. An absent list is an empty one. */
bool ranks_from_wire(const Wire__Ranks *wire, uint32_t bound, struct ranks *ranks);
