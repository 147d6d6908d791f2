/* Reference-counted immutable bytes. All owners must be on one thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include "base/memory_counter.h"

struct blob {
    size_t owners;
    struct charge charge; /* Accounts for its memory until the last owner drops it. */
    size_t size;
    uint8_t data[];
};

/* The caller fills `data` before sharing it. NULL without memory. */
static inline struct blob *blob_new(size_t size)
{
    struct blob *blob = malloc(sizeof *blob + size);
    if (blob != NULL) {
        blob->owners = 1;
        blob->charge = (struct charge){0};
        blob->size = size;
    }
    return blob;
}

/* NULL without memory. */
struct blob *blob_copy(const void *data, size_t size);

static inline struct blob *blob_share(struct blob *blob)
{
    blob->owners++;
    return blob;
}

/* Accepts NULL. */
void blob_drop(struct blob *blob);
