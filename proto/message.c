#include "proto/message.h"

#include <assert.h>
#include <stdalign.h>

enum {
    BLOCK_SIZE = 1024,
    WORDS_PER_RUN = 3
};

static_assert(sizeof(struct run) == WORDS_PER_RUN * sizeof(int32_t),
              "runs are shared with the wire");

struct arena_block {
    struct arena_block *older;
    size_t size;
    alignas(8) uint8_t data[];
};

void *arena_alloc(struct arena *arena, size_t size)
{
    size = (size + 7) & ~(size_t)7;
    struct arena_block *block = arena->blocks;
    if (block == NULL || size > block->size - arena->used) {
        enum {
            LARGEST_SPARE = 64 * 1024
        };
        size_t capacity =
            MAX(size, block == NULL ? BLOCK_SIZE : MIN(block->size * 4, LARGEST_SPARE));
        block = malloc(sizeof *block + capacity);
        if (block == NULL) {
            arena->exhausted = true;
            return NULL;
        }
        block->older = arena->blocks;
        block->size = capacity;
        arena->blocks = block;
        arena->used = 0;
    }
    arena->used += size;
    return block->data + arena->used - size;
}

void *arena_copy(struct arena *arena, const void *data, size_t size)
{
    void *copy = arena_alloc(arena, size);
    return copy != NULL && size > 0 ? memcpy(copy, data, size) : copy;
}

char *arena_string(struct arena *arena, const char *string)
{
    return arena_copy(arena, string, strlen(string) + 1);
}

static void free_blocks(struct arena *arena, bool keep_one)
{
    struct arena_block *block = arena->blocks;
    while (block != NULL && !(keep_one && block->older == NULL && block->size == BLOCK_SIZE)) {
        struct arena_block *older = block->older;
        free(block);
        block = older;
    }
    *arena = (struct arena){.blocks = block};
}

void arena_reset(struct arena *arena)
{
    free_blocks(arena, true);
}

void arena_free(struct arena *arena)
{
    free_blocks(arena, false);
}

struct blob *message_encode(const ProtobufCMessage *message)
{
    struct blob *blob = blob_new(protobuf_c_message_get_packed_size(message));
    if (blob != NULL) {
        protobuf_c_message_pack(message, blob->data);
    }
    return blob;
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
