/* The keys and queues of a job or a generation, as plain data. */
#pragma once

#include "base/list.h"
#include "base/table.h"
#include "server/core/outcome.h"

struct job;

struct keyspace {
    struct job *job;
    struct record *owner; /* The record of the job or of the generation. */
    struct table by_key;
    struct list entries;
    struct list waiters; /* Oldest first. */
    size_t value_count;
    uint64_t revision;
    /*
     * `revision` at the last deletion. It is stored, because the deleted key's own revision is
     * gone.
     */
    uint64_t erased_revision;
};

struct item {
    struct list in_queue;
    struct entry *entry;
    struct record record;
    size_t size;
    uint8_t data[];
};

/* The value, the queue and the waiters under one key. It exists while it has any of them. */
struct entry {
    struct keyspace *space;
    struct table_link by_key;
    struct list in_space;

    struct record record;
    uint64_t revision; /* 0 while there is no value. */
    uint8_t *value;
    size_t size, capacity;
    struct outcome *answer;        /* The cached reply to a get of this key alone. */
    struct outcome *leased_answer; /* The cached reply that also grants a read lease. */
    uint64_t leased_in;            /* The epoch of its latest read lease, or 0. */
    bool is_written_once;          /* A Set made the value, and nothing has changed it. */

    struct list items;
    size_t item_count, item_bytes;
    struct charge charge;

    struct list links;   /* The waiters for the value or the queue. */
    struct list meeting; /* The waiters in a Meet. */
    size_t meeting_count;
    size_t pins;   /* Waiters and handlers that point at it. */
    bool reported; /* Scratch for status. */
    bool counted;  /* Scratch for a set of several keys. */

    uint8_t key[];
};

void keyspace_init(struct keyspace *space, struct job *job, struct record *owner);

/* Deletes every entry. The keyspace must have no waiters. */
void keyspace_clear(struct keyspace *space);

struct entry *keyspace_find(const struct keyspace *space, ProtobufCBinaryData key);

/* Finds or makes the entry and pins it until entry_unpin(). Returns NULL if out of memory. */
struct entry *keyspace_pin(struct keyspace *space, ProtobufCBinaryData key);
void entry_unpin(struct entry *entry);

static inline bool entry_exists(const struct entry *entry)
{
    return entry != NULL && entry->revision != 0;
}

static inline ProtobufCBinaryData entry_key(const struct entry *entry)
{
    return wire_bytes(entry->key, entry->by_key.key_size);
}

static inline bool entry_has_prefix(const struct entry *entry, ProtobufCBinaryData prefix)
{
    return wire_bytes_equal(wire_bytes(entry->key, MIN(entry_key(entry).len, prefix.len)), prefix);
}

static inline ProtobufCBinaryData entry_value(const struct entry *entry)
{
    return entry_exists(entry) ? wire_bytes(entry->value, entry->size) : wire_bytes(NULL, 0);
}

/* Makes room for a value of `size` bytes, so that entry_write() cannot fail. */
bool entry_reserve(struct entry *entry, size_t size);

/* Shrinks the buffer if it is much larger than the value. */
void entry_trim(struct entry *entry);

/* Keeps the first `offset` bytes of the value and puts `data` after them. */
void entry_write(struct entry *entry, size_t offset, ProtobufCBinaryData data);
void entry_erase(struct entry *entry);

/* Returns the reply to a get of this key, which the caller drops. Returns NULL if out of memory. */
struct outcome *entry_answer(struct entry *entry);

/* Returns a borrowed reply that grants a read lease, or NULL if the job has no memory to spare. */
struct outcome *entry_leased_answer(struct entry *entry, uint64_t epoch);

bool entry_push(struct entry *entry, ProtobufCBinaryData data);

/*
 * Removes the oldest item and returns it as a reply. If out of memory, keeps it and returns NULL.
 */
struct outcome *entry_pop(struct entry *entry);

void entry_drop_items(struct entry *entry);
