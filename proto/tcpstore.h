/*
 * PyTorch's TCPStore protocol, fed with bytes so that it needs no socket.
 *
 * A request is an opcode and its fields, with no length around them and no id. Integers are in
 * the host's byte order, and a string is a 64-bit length and that many bytes.
 */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "base/text.h"
#include "proto/frame.h"

/* The comments give each request's fields, and then its reply. */
enum tcpstore_op {
    TCPSTORE_VALIDATE,    /* number (the magic) */
    TCPSTORE_SET,         /* key, value */
    TCPSTORE_COMPARE_SET, /* key, expected, desired: value */
    TCPSTORE_GET,         /* key: value */
    TCPSTORE_ADD,         /* key, number: number */
    TCPSTORE_CHECK,       /* keys: 0 if all exist, else 1 */
    TCPSTORE_WAIT,        /* keys: 0, once they exist */
    TCPSTORE_NUM_KEYS,    /* : number */
    TCPSTORE_DELETE,      /* key: 1 if it existed, else 0 */
    TCPSTORE_APPEND,      /* key, value */
    TCPSTORE_MULTI_GET,   /* keys: values */
    TCPSTORE_MULTI_SET,   /* keys, each with a value */
    TCPSTORE_CANCEL_WAIT, /* : 1 */
    TCPSTORE_PING,        /* number (the client's pid): the same */
    TCPSTORE_QUEUE_PUSH,  /* key, value */
    TCPSTORE_QUEUE_POP,   /* key: the length before, and a value unless that is 0 */
    TCPSTORE_QUEUE_LEN,   /* key: number */
    TCPSTORE_LIST_KEYS,   /* : number, and that many values */
    TCPSTORE_BARRIER,     /* key, number (the size): 0, once released */
    TCPSTORE_OP_COUNT
};

/* The limits are those of PyTorch's own server. */
enum {
    TCPSTORE_MAGIC = 0x3C85F7CE,
    TCPSTORE_LONGEST_KEY = 8192,
    TCPSTORE_LONGEST_VALUE = 8 * 1024 * 1024,
    TCPSTORE_MOST_KEYS = 128 * 1024
};

struct tcpstore_request {
    enum tcpstore_op op;
    size_t key_count;
    ProtobufCBinaryData *keys;
    ProtobufCBinaryData *values; /* One for each key, or expected and desired. */
    int64_t number;
};

struct tcpstore_reply {
    int64_t number;
    size_t value_count;
    const ProtobufCBinaryData *values;
};

const char *tcpstore_op_name(enum tcpstore_op op);

/* False for an unknown opcode too. */
bool tcpstore_has_reply(uint8_t opcode);

enum tcpstore_result {
    TCPSTORE_READY,
    TCPSTORE_NEEDS_MORE,
    TCPSTORE_REFUSED /* Nothing more can be read from this connection. */
};

/* Set `max_size` and leave the rest zero. It buffers only a request that comes in pieces. */
struct tcpstore_reader {
    size_t max_size; /* The limit for one whole request. */
    bool validated;

    /* How far the current request has been checked, so that no byte is looked at twice. */
    struct tcpstore_scan {
        size_t size;
        uint32_t key_count, strings;
    } scan;
    uint8_t *pieces;
    size_t held, capacity;

    ProtobufCBinaryData few[3], *many; /* The strings of the last request. */
};

/*
 * Takes the next request off the front of `input`; it is valid until the next call. The first must
 * be a VALIDATE with the magic, and no other may be. `why` is written only on refusal.
 */
enum tcpstore_result tcpstore_read(struct tcpstore_reader *reader, struct frame *input,
                                   struct tcpstore_request *request, struct text *why);

/* Whether the next byte of input is an opcode. */
static inline bool tcpstore_between_requests(const struct tcpstore_reader *reader)
{
    return reader->held == 0;
}

void tcpstore_reader_free(struct tcpstore_reader *reader);

/* Takes encoded bytes, piece by piece. */
typedef void tcpstore_sink(void *context, const void *data, size_t size);

void tcpstore_write_request(const struct tcpstore_request *request, tcpstore_sink *sink,
                            void *context);
void tcpstore_write_reply(enum tcpstore_op op, const struct tcpstore_reply *reply,
                          tcpstore_sink *sink, void *context);
