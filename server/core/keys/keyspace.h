/* The keys and queues of a job or a generation, as plain data. */
#pragma once

#include "base/list.h"
#include "base/table.h"
#include "server/core/outcome.h"

struct job;

struct keyspace {
    struct job *job;
    struct record *owner; /* The job's or the generation's. */
    struct table by_key;
    struct list entries;
    struct list waiters; /* Oldest first. */
    size_t value_count;
    uint64_t revision;
    uint64_t erased_revision; /* As of the last erasure, which took a key's own with it. */
};

struct item {
    struct list in_queue;
    struct entry *entry;
    struct record record;
    size_t size;
    uint8_t data[];
};

/* Everything under one name. It exists while it has a value, an item or a waiter. */
struct entry {
    struct keyspace *space;
    struct table_link by_key;
    struct list in_space;

    struct record record;
    uint64_t revision; /* 0 while there is no value. */
    uint8_t *value;
    size_t size, capacity;
    struct outcome *answer;        /* To a get of this key alone, shared by all its readers. */
    struct outcome *leased_answer; /* The same with a read lease, */
    uint64_t leased_in;            /* of this epoch. 0 if it has had none. */
    bool is_written_once;          /* By a set. */

    struct list items;
    size_t item_count, item_bytes;
    struct charge charge;

    struct list hooks;   /* Of waiters for the value or the queue. */
    struct list meeting; /* Of waiters in a Meet. */
    size_t meeting_count;
    size_t pins;   /* Waiters and handlers that point at it. */
    bool reported; /* Scratch for status. */
    bool counted;  /* Scratch for a set of several keys. */

    uint8_t key[];
};

void keyspace_init(struct keyspace *space, struct job *job, struct record *owner);

/* It must have no waiters. */
void keyspace_clear(struct keyspace *space);

struct entry *keyspace_find(const struct keyspace *space, ProtobufCBinaryData key);

/* Finds or makes the entry and pins it until entry_unpin(). NULL without memory. */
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

static inline ProtobufCBinaryData entry_value(const struct entry *entry)
{
    return entry_exists(entry) ? wire_bytes(entry->value, entry->size) : wire_bytes(NULL, 0);
}

/* Makes room for a value of `size` bytes, so that entry_write() cannot fail. */
bool entry_reserve(struct entry *entry, size_t size);

/* Gives back the room that a much larger value has left. */
void entry_trim(struct entry *entry);

/* Keeps the first `offset` bytes of the value and puts `data` after them. */
void entry_write(struct entry *entry, size_t offset, ProtobufCBinaryData data);
void entry_erase(struct entry *entry);

/* The reply to a get of this key, which the caller drops. NULL without memory. */
struct outcome *entry_answer(struct entry *entry);

/* The same with a lease, which stays the entry's. NULL if the job has no memory to spare. */
struct outcome *entry_leased_answer(struct entry *entry, uint64_t epoch);

bool entry_push(struct entry *entry, ProtobufCBinaryData data);

/* Takes the oldest item as the reply to a pop. Without memory, NULL, and the item stays. */
struct outcome *entry_pop(struct entry *entry);

void entry_drop_items(struct entry *entry);
