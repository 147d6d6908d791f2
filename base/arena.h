/* An arena allocator: many small allocations that are freed all at once. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Start one with `= {0}`. */
struct arena {
    struct arena_block *blocks;
    size_t used;
    bool exhausted; /* Set once any allocation has failed. */
};

/* These three return NULL without memory. */
void *arena_alloc(struct arena *arena, size_t size);
void *arena_copy(struct arena *arena, const void *data, size_t size);
char *arena_string(struct arena *arena, const char *string);

/* Frees what was allocated but keeps a small block, so that steady use does not call malloc. */
void arena_reset(struct arena *arena);
void arena_free(struct arena *arena);
