#include "tests/standins/journal.h"

#include <assert.h>

#include "server/core/records/records.pb-c.h"

void standin_journal_commit(struct standin_journal *journal, const struct batch *changes)
{
    batch_append(&journal->log, changes->bytes, changes->size);
}

const struct batch *standin_journal_records(struct standin_journal *journal)
{
    if (journal->log.size > journal->folded_size) {
        struct batch log = journal->log;
        bool folded = batch_fold(&log, &journal->log);
        assert(folded);
        batch_free(&log);
        journal->folded_size = journal->log.size;
    }
    return &journal->log;
}

static bool slices_equal(struct slice left, struct slice right)
{
    return wire_bytes_equal(wire_bytes(left.data, left.size), wire_bytes(right.data, right.size));
}

/* The store's own record is in no snapshot. Outcomes and answered calls may leave a little late. */
static bool may_be_extra(const struct change *record)
{
    Stored__Kind kind = record->key.data[0];
    return kind == STORED__KIND__STORE || kind == STORED__KIND__OUTCOME ||
           kind == STORED__KIND__CALL;
}

static const char *kind_of(const struct change *record)
{
    return protobuf_c_enum_descriptor_get_value(&stored__kind__descriptor, record->key.data[0])
        ->name;
}

const char *standin_journal_compare(struct standin_journal *journal, struct core *core)
{
    struct batch snapshot;
    bool taken = core_snapshot(core, &snapshot);
    assert(taken);
    const char *difference = NULL;
    struct change live;
    size_t live_at = 0;
    bool more = batch_next(&snapshot, &live_at, &live);
    struct change stored;
    for (size_t at = 0;
         difference == NULL && batch_next(standin_journal_records(journal), &at, &stored);) {
        int order = more ? memcmp(stored.key.data, live.key.data, live.key.size) : -1;
        if (order < 0) {
            difference = may_be_extra(&stored) ? NULL : kind_of(&stored);
        } else if (order > 0 || !slices_equal(live.value, stored.value)) {
            difference = kind_of(&live);
        } else {
            more = batch_next(&snapshot, &live_at, &live);
        }
    }
    difference = difference == NULL && more ? kind_of(&live) : difference;
    batch_free(&snapshot);
    return difference;
}

size_t standin_journal_count(struct standin_journal *journal)
{
    size_t count = 0;
    struct change record;
    for (size_t at = 0; batch_next(standin_journal_records(journal), &at, &record);) {
        count++;
    }
    return count;
}

void standin_journal_free(struct standin_journal *journal)
{
    batch_free(&journal->log);
}
