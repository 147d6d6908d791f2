/* An intrusive hash table keyed by bytes. Adding never fails: without memory, chains grow. */
#pragma once

#include <stdbool.h>

#include "base/hash.h"

struct table_link {
    struct table_link *next;
    const void *key;
    uint32_t key_size;
    uint32_t hash;
};

struct table {
    struct hash_key seed;
    /* NULL while the table is small enough for the one chain `only`. */
    struct table_link **buckets;
    struct table_link *only;
    size_t mask;
    size_t count;
};

void table_init(struct table *table, const struct hash_key *seed);

/* Frees the buckets and leaves the table empty. The entries are the caller's. */
void table_clear(struct table *table);

/* `key` must be absent, and must stay where it is until the link is removed. */
void table_add(struct table *table, struct table_link *link, const void *key, size_t key_size);
void table_remove(struct table *table, struct table_link *link);

/* Returns the struct that holds the link at `offset`, or NULL. */
void *table_find(const struct table *table, const void *key, size_t key_size, size_t offset);

#define TABLE_FIND(table, key, key_size, type, member)                                             \
    ((type *)table_find(table, key, key_size, offsetof(type, member)))
