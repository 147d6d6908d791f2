/* Indexes and decodes a journal's records, and sets damaged jobs aside. */
#include "server/core/records/loader.h"

#include <endian.h>
#include <inttypes.h>

#include "base/array.h"
#include "server/core/records/damage.h"

/* A range of adjacent records. */
struct record_range {
    const struct change *first, *end;
};

static uint64_t number_at(const uint8_t *bytes)
{
    uint64_t number = 0;
    memcpy(&number, bytes, sizeof number);
    return be64toh(number);
}

uint64_t loader_serial_of(const struct change *record)
{
    return number_at(record->key.data + RECORD_PREFIX_SIZE);
}

uint64_t loader_owner_of(const struct change *record)
{
    return number_at(record->key.data + 1);
}

bool loader_damaged(struct loader *loader, const char *what)
{
    const struct change *latest = loader->latest;
    text_fail(loader->why, "the stored state is damaged%s: %s",
              latest == NULL ? ""
                             : PHRASE(" at record %" PRIu64 " of kind %u", loader_serial_of(latest),
                                      latest->key.data[0]),
              what);
    return false;
}

bool loader_no_memory(struct loader *loader)
{
    loader->exhausted = true;
    text_fail(loader->why, "there is not enough memory for the stored state");
    return false;
}

/* Returns the first record whose key is not below `key`. */
static const struct change *seek(const struct loader *loader, struct record_key key)
{
    size_t low = 0;
    for (size_t high = loader->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (memcmp(loader->records[middle].key.data, key.bytes, sizeof key.bytes) < 0) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return loader->records + low;
}

static struct record_range find(const struct loader *loader, Stored__Kind kind, uint64_t owner)
{
    return (struct record_range){seek(loader, record_key(kind, owner, 0)),
                                 seek(loader, record_key(kind, owner + 1, 0))};
}

void *loader_guess(struct loader *loader, const struct change *record,
                   const ProtobufCMessageDescriptor *type)
{
    size_t skipped = change_is_damaged(record) ? 1 : 0;
    arena_reset(&loader->arena);
    return message_decode(type, record->value.data + skipped, record->value.size - skipped,
                          &loader->arena);
}

void *loader_decode(struct loader *loader, const struct change *record,
                    const ProtobufCMessageDescriptor *type)
{
    loader->latest = record;
    if (change_is_damaged(record)) {
        loader_damaged(loader, "it does not match its checksum");
        return NULL;
    }
    void *message = loader_guess(loader, record, type);
    if (message == NULL && loader->arena.exhausted) {
        loader_no_memory(loader);
    } else if (message == NULL) {
        loader_damaged(loader, "it cannot be decoded");
    }
    return message;
}

bool loader_each(struct loader *loader, Stored__Kind kind, const struct record *owner,
                 const ProtobufCMessageDescriptor *type,
                 bool (*load)(struct loader *loader, const void *message, void *context),
                 void *context)
{
    struct record_range range = find(loader, kind, owner != NULL ? owner->serial : 0);
    for (const struct change *record = range.first; record < range.end; record++) {
        loader->placed[record - loader->records] = true;
        const void *message = loader_decode(loader, record, type);
        if (message == NULL || !load(loader, message, context)) {
            return false;
        }
    }
    return true;
}

/* Collects the records of a damaged job. */
struct record_collector {
    struct loader *loader;
    struct batch records;
    /* The owner of an orphan may be a sound job, which keeps the records that it has loaded. */
    bool orphans_only;
};

static void gather(struct record_collector *collector, const struct change *record)
{
    bool *placed = &collector->loader->placed[record - collector->loader->records];
    if (!*placed || !collector->orphans_only) {
        batch_add(&collector->records, *record);
    }
    *placed = true;
}

/* Adds the records of the kinds from `first` on that `owner` has. */
static void gather_owned(struct record_collector *collector, uint64_t owner, Stored__Kind first)
{
    for (Stored__Kind kind = first; kind <= STORED__KIND__CALL; kind++) {
        struct record_range range = find(collector->loader, kind, owner);
        for (const struct change *record = range.first; record < range.end; record++) {
            gather(collector, record);
        }
    }
}

/* Adds everything that a job owns. Of its records, only sessions and generations own others. */
static void gather_job(struct record_collector *collector, uint64_t job)
{
    gather_owned(collector, job, STORED__KIND__SESSION);
    for (Stored__Kind kind = STORED__KIND__SESSION; kind <= STORED__KIND__GENERATION; kind++) {
        struct record_range range = find(collector->loader, kind, job);
        for (const struct change *record = range.first; record < range.end; record++) {
            gather_owned(collector, loader_serial_of(record), STORED__KIND__PARTICIPANT);
        }
    }
}

struct damaged_job *loader_set_aside(struct loader *loader, const struct change *record)
{
    struct core *core = loader->core;
    struct damaged_job *job = calloc(1, sizeof *job);
    if (job == NULL) {
        loader_no_memory(loader);
        return NULL;
    }
    list_append(&core->damaged_jobs, &job->in_core);
    job->cause = phrase_of("%s", loader->why->chars);
    bool is_orphan = record->key.data[0] != STORED__KIND__JOB;
    job->serial = is_orphan ? loader_owner_of(record) : loader_serial_of(record);
    struct record_collector collector = {.loader = loader, .orphans_only = is_orphan};
    gather(&collector, record);
    gather_job(&collector, job->serial);
    bool whole = batch_fold(&collector.records, &job->records);
    batch_free(&collector.records);
    charge_set(&job->charge, core->memory, sizeof *job + job->records.size);
    return whole || loader_no_memory(loader) ? job : NULL;
}

void loader_adopt(struct loader *loader, struct record *record)
{
    record_disown(record);
    record->serial = loader_serial_of(loader->latest);
}

static struct outcome *build_slots(const Stored__Outcome *stored)
{
    struct slots slots = {0};
    for (size_t i = 0; i < stored->n_numbers; i++) {
        const uint8_t *value = stored->sizes[i] > 0 ? stored->data.data + slots.size : NULL;
        if (!slots_add(&slots, stored->numbers[i], wire_bytes(value, stored->sizes[i]))) {
            slots_free(&slots);
            return NULL;
        }
    }
    slots_sort(&slots);
    return outcome_of_slots(&slots);
}

static struct outcome *build_places(const Stored__Outcome *stored)
{
    struct group_place *places = calloc(stored->n_groups + 1, sizeof *places);
    for (size_t i = 0; i < stored->n_groups && places != NULL; i++) {
        places[i] = (struct group_place){stored->groups[i], stored->numbers[i], stored->sizes[i]};
    }
    return outcome_of_places(places, stored->n_groups);
}

static bool build_outcome(struct loader *loader, const Stored__Outcome *stored,
                          struct outcome **outcome)
{
    uint64_t total = 0;
    for (size_t i = 0; i < stored->n_sizes; i++) {
        total += stored->sizes[i];
    }
    bool paired = stored->n_numbers == stored->n_sizes;
    if (stored->form == STORED__OUTCOME__FORM__BODY) {
        *outcome = outcome_of_encoded(stored->code, stored->data);
    } else if (stored->form == STORED__OUTCOME__FORM__SLOTS && paired &&
               total == stored->data.len) {
        *outcome = build_slots(stored);
    } else if (stored->form == STORED__OUTCOME__FORM__PLACES && paired &&
               stored->n_groups == stored->n_sizes) {
        *outcome = build_places(stored);
    } else {
        return loader_damaged(loader, "the parts of an outcome do not add up");
    }
    return *outcome != NULL || loader_no_memory(loader);
}

bool loader_outcome(struct loader *loader, const Stored__Outcome *stored, bool may_have_parts,
                    struct outcome **outcome)
{
    *outcome = NULL;
    if (stored == NULL) {
        return true;
    }
    if (stored->serial == 0) {
        return stored->form == STORED__OUTCOME__FORM__BODY
                   ? build_outcome(loader, stored, outcome)
                   : loader_damaged(loader, "an outcome with parts has no record of its own");
    }
    struct record_range range = find(loader, STORED__KIND__OUTCOME, 0);
    const struct change *found = seek(loader, record_key(STORED__KIND__OUTCOME, 0, stored->serial));
    if (found >= range.end || loader_serial_of(found) != stored->serial ||
        loader->outcomes[found - range.first] == NULL ||
        (loader->outcomes[found - range.first]->body == NULL && !may_have_parts)) {
        return loader_damaged(loader, "its outcome is missing or damaged");
    }
    *outcome = outcome_share(loader->outcomes[found - range.first]);
    return true;
}

/* A damaged outcome stays NULL, and harms only the job that refers to it. */
static void load_outcome(struct loader *loader, const struct change *record,
                         struct outcome **outcome)
{
    loader->placed[record - loader->records] = true;
    const Stored__Outcome *stored = loader_decode(loader, record, &stored__outcome__descriptor);
    if (stored != NULL && build_outcome(loader, stored, outcome)) {
        loader_adopt(loader, &(*outcome)->record);
        (*outcome)->writeback = &loader->core->writeback;
    }
}

/* The store, outcomes and jobs have no owner, and all else has one. */
bool loader_takes(const struct change *record)
{
    if (record->kind != CHANGE_PUT || record->key.size != RECORD_KEY_SIZE) {
        return false;
    }
    uint8_t kind = record->key.data[0];
    uint64_t owner = loader_owner_of(record);
    return kind >= STORED__KIND__STORE && kind <= STORED__KIND__CALL &&
           loader_serial_of(record) - 1 < INT64_MAX &&
           (kind <= STORED__KIND__JOB ? owner == 0 : owner - 1 < INT64_MAX);
}

static bool index_records(struct loader *loader, const struct batch *records)
{
    struct writeback *writeback = &loader->core->writeback;
    size_t capacity = 0;
    size_t offset = 0;
    /* With room to spare, the array exists even for an empty journal. */
    while (ARRAY_RESERVE(loader->records, capacity, loader->count + 1)) {
        struct change *record = &loader->records[loader->count];
        if (!batch_next(records, &offset, record)) {
            return offset == records->size || loader_damaged(loader, "it is cut short");
        }
        if (!loader_takes(record) ||
            (loader->count > 0 &&
             memcmp(record[-1].key.data, record->key.data, RECORD_KEY_SIZE) >= 0)) {
            return loader_damaged(loader, "a key is malformed or out of order");
        }
        writeback->last_serial = MAX(writeback->last_serial, loader_serial_of(record));
        writeback->last_serial = MAX(writeback->last_serial, loader_owner_of(record));
        loader->count++;
    }
    return loader_no_memory(loader);
}

bool loader_open(struct loader *loader, struct core *core, const struct batch *records,
                 struct text *why)
{
    *loader = (struct loader){.core = core, .why = why};
    if (records->incomplete) {
        return loader_no_memory(loader);
    }
    if (!index_records(loader, records)) {
        return false;
    }
    struct record_range range = find(loader, STORED__KIND__OUTCOME, 0);
    loader->outcomes = calloc((size_t)(range.end - range.first) + 1, sizeof(struct outcome *));
    loader->placed = calloc(loader->count + 1, sizeof *loader->placed);
    if (loader->outcomes == NULL || loader->placed == NULL) {
        return loader_no_memory(loader);
    }
    for (const struct change *record = range.first; record < range.end; record++) {
        load_outcome(loader, record, &loader->outcomes[loader->outcome_count++]);
    }
    return !loader->exhausted;
}

void loader_close(struct loader *loader)
{
    /*
     * Outcomes that no record refers to leave the journal, unless a damaged job might refer to
     * them.
     */
    for (size_t i = 0; i < loader->outcome_count; i++) {
        struct outcome *outcome = loader->outcomes[i];
        if (outcome != NULL && outcome->owners == 1 && !list_empty(&loader->core->damaged_jobs)) {
            record_disown(&outcome->record);
        }
        outcome_drop(outcome);
    }
    free(loader->placed);
    free(loader->outcomes);
    free(loader->records);
    arena_free(&loader->arena);
}
