/* Parses and writes TCPStore's requests and replies, from a table of their layouts. */
#include "proto/tcpstore.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/array.h"

enum {
    LENGTH_SIZE = sizeof(uint64_t),
    TLS_HANDSHAKE = 0x16,
};

enum keys {
    NO_KEY,
    ONE_KEY,
    KEY_LIST /* A count comes first. */
};

/* Every request is its keys, each followed by its values, and then perhaps a number. */
static const struct layout {
    const char *name;
    enum keys keys;
    uint8_t values_per_key;
    uint8_t number_size;
    uint8_t reply_number_size;
    bool reply_has_values;
} LAYOUTS[TCPSTORE_OP_COUNT] = {
    [TCPSTORE_VALIDATE] = {"VALIDATE", .number_size = 4},
    [TCPSTORE_SET] = {"SET", ONE_KEY, .values_per_key = 1},
    [TCPSTORE_COMPARE_SET] = {"COMPARE_SET", ONE_KEY, .values_per_key = 2,
                              .reply_has_values = true},
    [TCPSTORE_GET] = {"GET", ONE_KEY, .reply_has_values = true},
    [TCPSTORE_ADD] = {"ADD", ONE_KEY, .number_size = 8, .reply_number_size = 8},
    [TCPSTORE_CHECK] = {"CHECK", KEY_LIST, .reply_number_size = 1},
    [TCPSTORE_WAIT] = {"WAIT", KEY_LIST, .reply_number_size = 1},
    [TCPSTORE_NUM_KEYS] = {"NUM_KEYS", .reply_number_size = 8},
    [TCPSTORE_DELETE] = {"DELETE", ONE_KEY, .reply_number_size = 8},
    [TCPSTORE_APPEND] = {"APPEND", ONE_KEY, .values_per_key = 1},
    [TCPSTORE_MULTI_GET] = {"MULTI_GET", KEY_LIST, .reply_has_values = true},
    [TCPSTORE_MULTI_SET] = {"MULTI_SET", KEY_LIST, .values_per_key = 1},
    [TCPSTORE_CANCEL_WAIT] = {"CANCEL_WAIT", .reply_number_size = 1},
    [TCPSTORE_PING] = {"PING", .number_size = 4, .reply_number_size = 4},
    [TCPSTORE_QUEUE_PUSH] = {"QUEUE_PUSH", ONE_KEY, .values_per_key = 1},
    [TCPSTORE_QUEUE_POP] = {"QUEUE_POP", ONE_KEY, .reply_number_size = 8, .reply_has_values = true},
    [TCPSTORE_QUEUE_LEN] = {"QUEUE_LEN", ONE_KEY, .reply_number_size = 8},
    [TCPSTORE_LIST_KEYS] = {"LIST_KEYS", .reply_number_size = 8, .reply_has_values = true},
    [TCPSTORE_BARRIER] = {"BARRIER", ONE_KEY, .number_size = 8, .reply_number_size = 1},
};

const char *tcpstore_op_name(enum tcpstore_op op)
{
    return LAYOUTS[op].name;
}

bool tcpstore_has_reply(uint8_t opcode)
{
    return opcode < TCPSTORE_OP_COUNT &&
           (LAYOUTS[opcode].reply_number_size > 0 || LAYOUTS[opcode].reply_has_values);
}

static uint64_t load_number(const uint8_t *data, size_t size)
{
    uint32_t narrow = 0;
    uint64_t wide = 0;
    if (size == sizeof narrow) {
        memcpy(&narrow, data, sizeof narrow);
        return narrow;
    }
    if (size == sizeof wide) {
        memcpy(&wide, data, sizeof wide);
    }
    return wide;
}

static size_t head_size(const struct layout *layout)
{
    return layout->keys == KEY_LIST ? 1 + LENGTH_SIZE : 1;
}

static bool refuse_greeting(struct text *why)
{
    return text_fail(why, "it did not open with TCPStore's greeting; it is either no PyTorch "
                          "client, or one older than 2.3");
}

static bool check_opcode(const struct tcpstore_reader *reader, uint8_t opcode, struct text *why)
{
    if (!reader->validated && opcode == TLS_HANDSHAKE) {
        return text_fail(why, "it speaks TLS; unset the TORCH_TCPSTORE_TLS_ variables, or give "
                              "muster-run --master=rank0");
    }
    if (!reader->validated) {
        return opcode == TCPSTORE_VALIDATE || refuse_greeting(why);
    }
    if (opcode == TCPSTORE_VALIDATE) {
        return text_fail(why, "it sent VALIDATE a second time");
    }
    if (opcode >= TCPSTORE_OP_COUNT) {
        return text_fail(
            why, "it sent the unknown operation %u; its PyTorch may need a newer Muster", opcode);
    }
    return true;
}

static bool check_limit(const struct layout *layout, const char *what, uint64_t amount,
                        uint64_t limit, struct text *why)
{
    return amount <= limit || text_fail(why, "its %s has %" PRIu64 " %s, but the limit is %" PRIu64,
                                        layout->name, amount, what, limit);
}

/*
 * Checks more of the request at the start of `bytes`, which is not empty. Sets `needed` to the
 * request's size or, if it is incomplete, to the least size that would let the scan go on.
 */
static bool scan(struct tcpstore_reader *reader, struct frame bytes, size_t *needed,
                 struct text *why)
{
    if (!check_opcode(reader, bytes.data[0], why)) {
        return false;
    }
    const struct layout *layout = &LAYOUTS[bytes.data[0]];
    struct tcpstore_scan *at = &reader->scan;
    if (at->size == 0) {
        *needed = head_size(layout);
        if (bytes.size < *needed) {
            return true;
        }
        uint64_t count = layout->keys == KEY_LIST ? load_number(bytes.data + 1, LENGTH_SIZE)
                                                  : layout->keys == ONE_KEY;
        if (!check_limit(layout, "keys", count, TCPSTORE_MOST_KEYS, why)) {
            return false;
        }
        *at = (struct tcpstore_scan){.size = *needed, .key_count = (uint32_t)count};
    }
    uint32_t per_key = 1U + layout->values_per_key;
    uint32_t strings = at->key_count * per_key;
    for (; at->strings < strings && at->size + LENGTH_SIZE <= bytes.size; at->strings++) {
        uint64_t length = load_number(bytes.data + at->size, LENGTH_SIZE);
        if (at->strings % per_key == 0
                ? !check_limit(layout, "bytes in a key", length, TCPSTORE_LONGEST_KEY, why)
                : !check_limit(layout, "bytes in a value", length, TCPSTORE_LONGEST_VALUE, why)) {
            return false;
        }
        at->size += LENGTH_SIZE + length;
    }
    *needed = at->size + (at->strings < strings ? LENGTH_SIZE : layout->number_size);
    return check_limit(layout, "bytes or more", *needed, reader->max_size, why);
}

static ProtobufCBinaryData next_string(const uint8_t **at)
{
    ProtobufCBinaryData string = {load_number(*at, LENGTH_SIZE), (uint8_t *)*at + LENGTH_SIZE};
    *at += LENGTH_SIZE + string.len;
    return string;
}

/* `data` is a whole request that passed the scan. */
static bool decode(struct tcpstore_reader *reader, const uint8_t *data,
                   struct tcpstore_request *request, struct text *why)
{
    const struct layout *layout = &LAYOUTS[data[0]];
    ProtobufCBinaryData *strings = reader->few;
    if (reader->scan.strings > LENGTH(reader->few)) {
        strings = reader->many = malloc(reader->scan.strings * sizeof *strings);
        if (strings == NULL) {
            return text_fail(why, "there is no memory for its %s", layout->name);
        }
    }
    size_t count = reader->scan.key_count;
    *request = (struct tcpstore_request){
        .op = data[0], .key_count = count, .keys = strings, .values = strings + count};
    const uint8_t *at = data + head_size(layout);
    for (size_t key = 0, value = 0; key < count; key++) {
        request->keys[key] = next_string(&at);
        for (size_t i = 0; i < layout->values_per_key; i++) {
            request->values[value++] = next_string(&at);
        }
    }
    request->number = (int64_t)load_number(at, layout->number_size);
    if (request->op == TCPSTORE_VALIDATE && request->number != TCPSTORE_MAGIC) {
        return refuse_greeting(why);
    }
    reader->validated = true;
    reader->scan = (struct tcpstore_scan){0};
    reader->held = 0;
    return true;
}

/* Buffers input. Memory grows with the bytes that have come, never with declared sizes. */
static bool hold(struct tcpstore_reader *reader, struct frame *input, size_t size, struct text *why)
{
    if (!ARRAY_RESERVE(reader->pieces, reader->capacity, reader->held + size)) {
        return text_fail(why, "there is no memory for its request");
    }
    memcpy(reader->pieces + reader->held, frame_take(input, size), size);
    reader->held += size;
    return true;
}

static enum tcpstore_result read_pieces(struct tcpstore_reader *reader, struct frame *input,
                                        struct tcpstore_request *request, struct text *why)
{
    size_t needed = 0;
    while (scan(reader, (struct frame){reader->pieces, reader->held}, &needed, why)) {
        if (needed == reader->held) {
            return decode(reader, reader->pieces, request, why) ? TCPSTORE_READY : TCPSTORE_REFUSED;
        }
        if (input->size == 0) {
            return TCPSTORE_NEEDS_MORE;
        }
        if (!hold(reader, input, MIN(input->size, needed - reader->held), why)) {
            break;
        }
    }
    return TCPSTORE_REFUSED;
}

enum tcpstore_result tcpstore_read(struct tcpstore_reader *reader, struct frame *input,
                                   struct tcpstore_request *request, struct text *why)
{
    if (!tcpstore_between_requests(reader)) {
        return read_pieces(reader, input, request, why);
    }
    tcpstore_reader_free(reader);
    if (input->size == 0) {
        return TCPSTORE_NEEDS_MORE;
    }
    size_t needed = 0;
    if (!scan(reader, *input, &needed, why)) {
        return TCPSTORE_REFUSED;
    }
    if (needed > input->size) {
        return hold(reader, input, input->size, why) ? TCPSTORE_NEEDS_MORE : TCPSTORE_REFUSED;
    }
    return decode(reader, frame_take(input, needed), request, why) ? TCPSTORE_READY
                                                                   : TCPSTORE_REFUSED;
}

void tcpstore_reader_free(struct tcpstore_reader *reader)
{
    free(reader->pieces);
    free(reader->many);
    reader->pieces = NULL;
    reader->many = NULL;
    reader->held = reader->capacity = 0;
}

static void write_number(uint64_t wide, size_t size, tcpstore_sink *sink, void *context)
{
    uint8_t byte = (uint8_t)wide;
    uint32_t narrow = (uint32_t)wide;
    if (size == sizeof byte) {
        sink(context, &byte, size);
    } else if (size == sizeof narrow) {
        sink(context, &narrow, size);
    } else if (size == sizeof wide) {
        sink(context, &wide, size);
    }
}

static void write_string(ProtobufCBinaryData string, tcpstore_sink *sink, void *context)
{
    write_number(string.len, LENGTH_SIZE, sink, context);
    if (string.len > 0) {
        sink(context, string.data, string.len);
    }
}

void tcpstore_write_request(const struct tcpstore_request *request, tcpstore_sink *sink,
                            void *context)
{
    const struct layout *layout = &LAYOUTS[request->op];
    write_number(request->op, 1, sink, context);
    if (layout->keys == KEY_LIST) {
        write_number(request->key_count, LENGTH_SIZE, sink, context);
    }
    for (size_t key = 0, value = 0; key < request->key_count; key++) {
        write_string(request->keys[key], sink, context);
        for (size_t i = 0; i < layout->values_per_key; i++) {
            write_string(request->values[value++], sink, context);
        }
    }
    write_number((uint64_t)request->number, layout->number_size, sink, context);
}

void tcpstore_write_reply(enum tcpstore_op op, const struct tcpstore_reply *reply,
                          tcpstore_sink *sink, void *context)
{
    write_number((uint64_t)reply->number, LAYOUTS[op].reply_number_size, sink, context);
    for (size_t i = 0; LAYOUTS[op].reply_has_values && i < reply->value_count; i++) {
        write_string(reply->values[i], sink, context);
    }
}
