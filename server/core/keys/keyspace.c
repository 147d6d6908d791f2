/* Stores values and queues, and keeps their records and charges up to date. */
#include "server/core/keys/keyspace.h"

#include <assert.h>

#include "base/array.h"
#include "server/core/job.h"

static struct writeback *writeback_of(const struct keyspace *space)
{
    return &space->job->core->writeback;
}

void keyspace_init(struct keyspace *space, struct job *job, struct record *owner)
{
    *space = (struct keyspace){.job = job, .owner = owner};
    table_init(&space->by_key, &job->core->config.seed);
    list_init(&space->entries);
    list_init(&space->waiters);
}

static void charge_entry(struct entry *entry)
{
    charge_set(&entry->charge, entry->space->job->budget.key_memory,
               sizeof *entry + entry_key(entry).len + entry->capacity + OVERHEAD_BYTES +
                   entry->item_count * (sizeof(struct item) + OVERHEAD_BYTES) + entry->item_bytes);
}

/* Adds a value or an item of `size` bytes to the budget, or subtracts it if `sign` is -1. */
static void count_stored(const struct entry *entry, size_t size, int64_t sign)
{
    budget_count_key(&entry->space->job->budget, entry_key(entry).len + size, sign);
}

static void forget_answer(struct entry *entry)
{
    outcome_drop(entry->answer);
    outcome_drop(entry->leased_answer);
    entry->answer = entry->leased_answer = NULL;
    entry->is_written_once = false;
}

static void forget_value(struct entry *entry)
{
    if (entry_exists(entry)) {
        entry->space->value_count--;
        count_stored(entry, entry->size, -1);
    }
    free(entry->value);
    entry->value = NULL;
    entry->size = entry->capacity = entry->revision = 0;
    forget_answer(entry);
}

/*
 * Frees the entry without telling the journal. It has records only if the whole keyspace is being
 * dropped.
 */
static void entry_free(struct entry *entry)
{
    forget_value(entry);
    record_disown(&entry->record);
    LIST_EACH (struct item, item, &entry->items, in_queue) {
        count_stored(entry, item->size, -1);
        record_disown(&item->record);
        free(item);
    }
    charge_clear(&entry->charge);
    table_remove(&entry->space->by_key, &entry->by_key);
    list_remove(&entry->in_space);
    free(entry);
}

void keyspace_clear(struct keyspace *space)
{
    assert(list_empty(&space->waiters));
    if (!list_empty(&space->entries)) {
        records_drop_all(writeback_of(space), STORED__KIND__KEY, space->owner);
        records_drop_all(writeback_of(space), STORED__KIND__ITEM, space->owner);
    }
    LIST_EACH (struct entry, entry, &space->entries, in_space) {
        entry_free(entry);
    }
    table_clear(&space->by_key);
}

struct entry *keyspace_find(const struct keyspace *space, ProtobufCBinaryData key)
{
    return TABLE_FIND(&space->by_key, key.data, key.len, struct entry, by_key);
}

struct entry *keyspace_pin(struct keyspace *space, ProtobufCBinaryData key)
{
    struct entry *entry = keyspace_find(space, key);
    if (entry == NULL) {
        entry = calloc(1, sizeof *entry + key.len);
        if (entry == NULL) {
            return NULL;
        }
        entry->space = space;
        entry->record = RECORD(KEY, space->owner);
        if (key.len > 0) {
            memcpy(entry->key, key.data, key.len);
        }
        list_init(&entry->items);
        list_init(&entry->links);
        list_init(&entry->meeting);
        list_append(&space->entries, &entry->in_space);
        table_add(&space->by_key, &entry->by_key, entry->key, key.len);
        charge_entry(entry);
    }
    entry->pins++;
    return entry;
}

void entry_unpin(struct entry *entry)
{
    if (--entry->pins == 0 && !entry_exists(entry) && entry->item_count == 0) {
        entry_free(entry);
    }
}

bool entry_reserve(struct entry *entry, size_t size)
{
    bool reserved = ARRAY_RESERVE(entry->value, entry->capacity, size + 1);
    charge_entry(entry);
    return reserved;
}

void entry_trim(struct entry *entry)
{
    enum {
        SLACK = 64
    };
    uint8_t *trimmed =
        entry->capacity > 2 * entry->size + SLACK ? realloc(entry->value, entry->size + 1) : NULL;
    if (trimmed != NULL) {
        entry->value = trimmed;
        entry->capacity = entry->size + 1;
        charge_entry(entry);
    }
}

static inline bool may_be_leased(const struct entry *entry)
{
    return entry->leased_in == entry->space->job->read_leases.epoch;
}

void entry_write(struct entry *entry, size_t offset, ProtobufCBinaryData data)
{
    assert(offset + data.len < entry->capacity && !may_be_leased(entry));
    if (data.len > 0) {
        memcpy(entry->value + offset, data.data, data.len);
    }
    if (entry_exists(entry)) {
        count_stored(entry, entry->size, -1);
    }
    entry->size = offset + data.len;
    count_stored(entry, entry->size, 1);
    entry->value[entry->size] = '\0'; /* So that a counter can be read in place. */
    entry->space->value_count += entry_exists(entry) ? 0 : 1;
    entry->revision = ++entry->space->revision;
    record_touch(writeback_of(entry->space), &entry->record);
    forget_answer(entry);
}

void entry_erase(struct entry *entry)
{
    assert(!may_be_leased(entry));
    struct keyspace *space = entry->space;
    forget_value(entry);
    charge_entry(entry);
    record_drop(writeback_of(space), &entry->record);
    space->erased_revision = space->revision;
    record_touch(writeback_of(space), space->owner);
}

struct outcome *entry_answer(struct entry *entry)
{
    if (entry->answer != NULL) {
        return outcome_share(entry->answer);
    }
    ProtobufCBinaryData value = entry_value(entry);
    struct outcome *answer = OUTCOME(.n_values = 1, .values = &value);
    /* Caching the reply doubles the value's memory, so only jobs with room do it. */
    if (budget_has_room(&entry->space->job->budget, entry->size, SHARE_CACHING)) {
        entry->answer = outcome_share(answer);
    }
    return answer;
}

struct outcome *entry_leased_answer(struct entry *entry, uint64_t epoch)
{
    if (entry->leased_answer != NULL && entry->leased_in == epoch) {
        return entry->leased_answer;
    }
    outcome_drop(entry->leased_answer);
    entry->leased_answer = NULL;
    if (budget_has_room(&entry->space->job->budget, entry->size, SHARE_CACHING)) {
        ProtobufCBinaryData value = entry_value(entry);
        entry->leased_answer = OUTCOME(.n_values = 1, .values = &value, .read_epoch = epoch);
        entry->leased_in = epoch;
    }
    return entry->leased_answer;
}

bool entry_push(struct entry *entry, ProtobufCBinaryData data)
{
    struct item *item = malloc(sizeof *item + data.len);
    if (item == NULL) {
        return false;
    }
    *item = (struct item){
        .entry = entry, .record = RECORD(ITEM, entry->space->owner), .size = data.len};
    record_touch(writeback_of(entry->space), &item->record);
    if (data.len > 0) {
        memcpy(item->data, data.data, data.len);
    }
    list_append(&entry->items, &item->in_queue);
    entry->item_count++;
    entry->item_bytes += item->size;
    count_stored(entry, item->size, 1);
    charge_entry(entry);
    return true;
}

static void drop_oldest_item(struct entry *entry)
{
    struct item *item = OWNER(entry->items.next, struct item, in_queue);
    list_remove(&item->in_queue);
    record_drop(writeback_of(entry->space), &item->record);
    entry->item_count--;
    entry->item_bytes -= item->size;
    count_stored(entry, item->size, -1);
    charge_entry(entry);
    free(item);
}

struct outcome *entry_pop(struct entry *entry)
{
    assert(entry->item_count > 0);
    const struct item *item = OWNER(entry->items.next, struct item, in_queue);
    ProtobufCBinaryData value = wire_bytes(item->data, item->size);
    struct outcome *outcome =
        OUTCOME(.n_values = 1, .values = &value, .number = (int64_t)entry->item_count);
    if (outcome != NULL) {
        drop_oldest_item(entry);
    }
    return outcome;
}

void entry_drop_items(struct entry *entry)
{
    while (entry->item_count > 0) {
        drop_oldest_item(entry);
    }
}
