/*
 * Changes to the journal's records, which take effect in order, and all together or not at all.
 * Records mean something only to the core: a journal is a map from bytes to bytes.
 *
 * The encoding is part of the stored format. A change is its kind in one byte, then its key and
 * its value, each behind a 32-bit big-endian length.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    /*
     * The version of batches and of the records in them. A journal stores it, and refuses a newer
     * one.
     */
    JOURNAL_FORMAT = 1,
    /*
     * A journal puts this byte before a value that it knows to be damaged. No sound record starts
     * with it.
     */
    DAMAGE_MARK = 0x07,
};

struct slice {
    const uint8_t *data;
    size_t size;
};

struct change {
    enum change_kind {
        CHANGE_PUT = 1,
        CHANGE_DELETE = 2,
        CHANGE_DELETE_PREFIX = 3, /* Every record whose key starts with `key`. */
    } kind;
    struct slice key, value;
};

static inline bool change_is_damaged(const struct change *change)
{
    return change->value.size > 0 && change->value.data[0] == DAMAGE_MARK;
}

/* Initialise it with `= {0}`. It shares no memory, so it can be handed to another thread. */
struct batch {
    uint8_t *bytes;
    size_t size, capacity;
    bool incomplete; /* An addition found no memory. */
};

/* Receives a long series of changes, a few at a time. `take` must empty the batch. */
struct batch_sink {
    void (*take)(struct batch_sink *sink, struct batch *changes);
};

void batch_add(struct batch *batch, struct change change);

/* Adds a put and returns the room for its value, or NULL without memory. */
uint8_t *batch_add_room(struct batch *batch, struct slice key, size_t value_size);

/* Adds a put whose value has failed its checksum. */
void batch_add_damaged(struct batch *batch, struct slice key, struct slice value);

/* Appends changes that are already encoded. The bytes may end in the middle of one. */
void batch_append(struct batch *batch, const void *bytes, size_t size);

void batch_free(struct batch *batch);

/*
 * Reads the change at `*offset`, which starts at 0, and steps over it. False at the end, and at
 * damage, which leaves `*offset` short of the batch's size.
 */
bool batch_next(const struct batch *batch, size_t *offset, struct change *change);

/*
 * Fills `records` with what an empty journal would hold after `changes`: only puts, in the byte
 * order of their keys. Returns false if `changes` is damaged, or if memory runs out, which sets
 * `records->incomplete`.
 */
bool batch_fold(const struct batch *changes, struct batch *records);
