/*
 * Tracks which records are dirty since the last commit, and which replies must wait for the next.
 *
 * Whatever outlives a restart embeds a `struct record`. Code that changes it calls record_touch(),
 * before or after, and code that frees it calls record_drop(). Encoding waits until the batch is
 * sealed, so a record that changes many times is written once.
 */
#pragma once

#include "base/list.h"
#include "server/core/core.h"
#include "server/core/records/records.pb-c.h"

/* Initialise it with RECORD(). */
struct record {
    Stored__Kind kind;
    struct record *owner;
    uint64_t serial;        /* 0 until it is first encoded. */
    struct list in_changed; /* Zeroed while it is unchanged. */
};

#define RECORD(KIND, owner_record)                                                                 \
    ((struct record){.kind = STORED__KIND__##KIND, .owner = (owner_record)})

enum {
    RECORD_PREFIX_SIZE = 1 + 8, /* Kind and owner. */
    RECORD_KEY_SIZE = RECORD_PREFIX_SIZE + 8
};

struct record_key {
    uint8_t bytes[RECORD_KEY_SIZE];
};

struct writeback {
    enum core_durability durability;
    uint64_t last_serial;
    struct list changed;
    struct batch removals;

    uint64_t sealed, committed; /* Counts of batches. */
    bool urgent; /* Since the last seal: something changed that a reply could show. */
    bool asked;  /* Since the last seal: a reply was queued. */
    bool frozen;
    bool purging; /* Since the last seal: a job was removed, which even a full journal takes. */
    uint64_t snapshots;
};

static inline void record_touch(struct writeback *writeback, struct record *record)
{
    if (writeback->durability != CORE_VOLATILE && record->in_changed.next == NULL) {
        list_append(&writeback->changed, &record->in_changed);
        writeback->urgent = true;
    }
}

/* Removes the record, if there is one. Its owner must still exist. It may be touched again. */
void record_drop(struct writeback *writeback, struct record *record);

/* Forgets the record without telling the journal, as after records_drop_all(). */
void record_disown(struct record *record);

/* Removes, in one change, all the records of a kind that `owner` has. */
void records_drop_all(struct writeback *writeback, Stored__Kind kind, const struct record *owner);

struct record_key record_key(Stored__Kind kind, uint64_t owner, uint64_t serial);

/* Gives the record and its owner serial numbers, if they have none. */
struct record_key record_key_of(struct writeback *writeback, struct record *record);

/* Takes the next changed record, or NULL. */
struct record *writeback_next_changed(struct writeback *writeback);

static inline bool writeback_writes(const struct writeback *writeback)
{
    return !writeback->frozen || writeback->purging;
}

/* Returns the number of the batch that a reply queued now must wait for. See writeback_allows(). */
static inline uint64_t writeback_ticket(struct writeback *writeback)
{
    writeback->asked = true;
    return writeback->sealed + 1;
}

/* Returns whether the reply may leave: its batch is committed, or it has nothing to wait for. */
static inline bool writeback_allows(const struct writeback *writeback, uint64_t ticket)
{
    return ticket <= writeback->committed ||
           (writeback->durability != CORE_SHARED && writeback->sealed == writeback->committed &&
            (!writeback->urgent || !writeback_writes(writeback)));
}
