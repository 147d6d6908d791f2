/* A hash table with chaining, which grows and shrinks with its entries. */
#include "base/table.h"

#include <stdlib.h>
#include <string.h>

enum {
    UNBUCKETED_ENTRIES = 4, /* Most jobs have several tables this small. */
    FIRST_BUCKETS = 16,
};

void table_init(struct table *table, const struct hash_key *seed)
{
    *table = (struct table){.seed = *seed};
}

void table_clear(struct table *table)
{
    free(table->buckets);
    *table = (struct table){.seed = table->seed};
}

static struct table_link **chain_of(struct table *table, size_t hash)
{
    return table->buckets != NULL ? &table->buckets[hash & table->mask] : &table->only;
}

static void resize(struct table *table, size_t bucket_count)
{
    struct table_link **buckets = calloc(bucket_count, sizeof(struct table_link *));
    if (buckets == NULL) {
        return;
    }
    for (size_t i = 0; i <= table->mask; i++) {
        struct table_link **chain = chain_of(table, i);
        while (*chain != NULL) {
            struct table_link *link = *chain;
            *chain = link->next;
            link->next = buckets[link->hash & (bucket_count - 1)];
            buckets[link->hash & (bucket_count - 1)] = link;
        }
    }
    free(table->buckets);
    table->buckets = buckets;
    table->mask = bucket_count - 1;
}

void table_add(struct table *table, struct table_link *link, const void *key, size_t key_size)
{
    if (table->count >= UNBUCKETED_ENTRIES && table->count > table->mask) {
        resize(table, table->buckets == NULL ? FIRST_BUCKETS : (table->mask + 1) * 2);
    }
    link->key = key;
    link->key_size = (uint32_t)key_size;
    link->hash = (uint32_t)hash_bytes(&table->seed, key, key_size);
    struct table_link **chain = chain_of(table, link->hash);
    link->next = *chain;
    *chain = link;
    table->count++;
}

void table_remove(struct table *table, struct table_link *link)
{
    struct table_link **at = chain_of(table, link->hash);
    while (*at != link) {
        at = &(*at)->next;
    }
    *at = link->next;
    table->count--;
    if (table->mask >= FIRST_BUCKETS * 4 && table->count < table->mask / 16) {
        resize(table, (table->mask + 1) / 4);
    }
}

void *table_find(const struct table *table, const void *key, size_t key_size, size_t offset)
{
    uint32_t hash = (uint32_t)hash_bytes(&table->seed, key, key_size);
    struct table_link *link =
        table->buckets != NULL ? table->buckets[hash & table->mask] : table->only;
    for (; link != NULL; link = link->next) {
        if (link->hash == hash && link->key_size == key_size &&
            (key_size == 0 || memcmp(link->key, key, key_size) == 0)) {
            return (char *)link - offset;
        }
    }
    return NULL;
}
