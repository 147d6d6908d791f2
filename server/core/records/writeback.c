/* Gives records their keys, and queues their removals. */
#include "server/core/records/writeback.h"

#include <endian.h>

struct record_key record_key(Stored__Kind kind, uint64_t owner, uint64_t serial)
{
    struct record_key key = {{(uint8_t)kind}};
    const uint64_t numbers[] = {htobe64(owner), htobe64(serial)};
    memcpy(key.bytes + 1, numbers, sizeof numbers);
    return key;
}

static uint64_t record_serial(struct writeback *writeback, struct record *record)
{
    if (record->serial == 0) {
        record->serial = ++writeback->last_serial;
    }
    return record->serial;
}

struct record_key record_key_of(struct writeback *writeback, struct record *record)
{
    uint64_t owner = record->owner != NULL ? record_serial(writeback, record->owner) : 0;
    return record_key(record->kind, owner, record_serial(writeback, record));
}

static void mark_unchanged(struct record *record)
{
    if (record->in_changed.next != NULL) {
        list_remove(&record->in_changed);
        record->in_changed = (struct list){0};
    }
}

struct record *writeback_next_changed(struct writeback *writeback)
{
    struct record *record = LIST_FRONT(&writeback->changed, struct record, in_changed);
    if (record != NULL) {
        mark_unchanged(record);
    }
    return record;
}

void record_disown(struct record *record)
{
    mark_unchanged(record);
    record->serial = 0;
}

void record_drop(struct writeback *writeback, struct record *record)
{
    if (record->serial != 0 && writeback->durability != CORE_VOLATILE) {
        struct record_key key = record_key_of(writeback, record);
        batch_add(&writeback->removals,
                  (struct change){.kind = CHANGE_DELETE, .key = {key.bytes, RECORD_KEY_SIZE}});
        /*
         * No reply depends on the removal of an acknowledged call, so it can wait for a later
         * commit.
         */
        writeback->urgent = writeback->urgent || record->kind != STORED__KIND__CALL;
    }
    record_disown(record);
}

void records_drop_all(struct writeback *writeback, Stored__Kind kind, const struct record *owner)
{
    if (owner->serial != 0 && writeback->durability != CORE_VOLATILE) {
        struct record_key key = record_key(kind, owner->serial, 0);
        batch_add(&writeback->removals, (struct change){.kind = CHANGE_DELETE_PREFIX,
                                                        .key = {key.bytes, RECORD_PREFIX_SIZE}});
        writeback->urgent = true;
    }
}
