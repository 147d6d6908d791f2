/* Encodes messages, decodes them into arenas, and checks rank lists. */
#include "proto/message.h"

#include <assert.h>

enum {
    WORDS_PER_RUN = 3
};

static_assert(sizeof(struct run) == WORDS_PER_RUN * sizeof(int32_t),
              "runs are shared with the wire");

struct blob *message_encode(const ProtobufCMessage *message)
{
    struct blob *blob = blob_new(protobuf_c_message_get_packed_size(message));
    if (blob != NULL) {
        protobuf_c_message_pack(message, blob->data);
    }
    return blob;
}

struct blob *message_encode_error(Wire__Error error)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.error = &error;
    return message_encode(&reply.base);
}

struct decoding {
    struct arena *arena;
    size_t room;
};

static void *allocate(void *context, size_t size)
{
    struct decoding *decoding = context;
    decoding->room -= MIN(size, decoding->room);
    return decoding->room > 0 ? arena_alloc(decoding->arena, size) : NULL;
}

static void keep(void *context, void *memory)
{
    (void)context;
    (void)memory;
}

void *message_decode_within(const ProtobufCMessageDescriptor *type, const uint8_t *data,
                            size_t size, struct arena *arena, size_t *room)
{
    struct decoding decoding = {arena, *room};
    ProtobufCAllocator allocator = {.alloc = allocate, .free = keep, .allocator_data = &decoding};
    void *message = protobuf_c_message_unpack(type, &allocator, size, data);
    *room = decoding.room;
    return message;
}

void *message_decode(const ProtobufCMessageDescriptor *type, const uint8_t *data, size_t size,
                     struct arena *arena)
{
    return message_decode_within(type, data, size, arena, &(size_t){SIZE_MAX});
}

bool message_read(struct frame_reader *reader, struct frame *input,
                  const ProtobufCMessageDescriptor *type, struct arena *arena, void **message)
{
    struct frame frame;
    enum frame_result result = frame_read(reader, input, &frame);
    *message = result == FRAME_READY ? message_decode(type, frame.data, frame.size, arena) : NULL;
    return result == FRAME_NEEDS_MORE || *message != NULL;
}

void *message_new(const ProtobufCMessageDescriptor *type, struct arena *arena)
{
    void *message = arena_alloc(arena, type->sizeof_message);
    if (message != NULL) {
        protobuf_c_message_init(type, message);
    }
    return message;
}

Wire__Ranks wire_ranks(const struct ranks *ranks)
{
    Wire__Ranks wire = WIRE__RANKS__INIT;
    wire.n_runs = ranks->run_count * WORDS_PER_RUN;
    wire.runs = (int32_t *)ranks->runs;
    return wire;
}

bool ranks_from_wire(const Wire__Ranks *wire, uint32_t bound, struct ranks *ranks)
{
    *ranks = (struct ranks){0};
    if (wire == NULL) {
        return true;
    }
    struct ranks read = {.runs = (struct run *)wire->runs,
                         .run_count = wire->n_runs / WORDS_PER_RUN};
    int64_t most = MIN(bound, INT32_MAX);
    for (size_t i = 0; i < read.run_count; i++) {
        const struct run *run = &read.runs[i];
        int64_t last = run->first + ((int64_t)run->count - 1) * run->stride;
        if (run->count < 1 || run->stride == 0 || MIN(run->first, last) < 0 ||
            MAX(run->first, last) >= most || read.count + (int64_t)run->count > INT32_MAX) {
            return false;
        }
        read.count += (uint32_t)run->count;
    }
    if (wire->n_runs % WORDS_PER_RUN != 0) {
        return false;
    }
    *ranks = read;
    return true;
}
