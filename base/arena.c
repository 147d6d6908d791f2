/* Allocates from a chain of growing blocks, which are freed together. */
#include "base/arena.h"

#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

enum {
    BLOCK_SIZE = 1024
};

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
