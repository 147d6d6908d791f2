#include "server/core/records/loader.h"

#include <endian.h>
#include <inttypes.h>

#include "base/array.h"

/* Some neighbouring records. */
struct shelf {
    const struct change *first, *end;
};

static uint64_t serial_of(const struct change *record)
{
    uint64_t serial = 0;
    memcpy(&serial, record->key.data + RECORD_PREFIX_SIZE, sizeof serial);
    return be64toh(serial);
}

bool loader_damaged(struct loader *loader, const char *what)
{
    const struct change *latest = loader->latest;
    text_fail(loader->why, "the stored state is damaged%s: %s",
              latest == NULL ? ""
                             : PHRASE(" at record %" PRIu64 " of kind %u", serial_of(latest),
                                      latest->key.data[0]),
              what);
    return false;
}

bool loader_no_memory(struct loader *loader)
{
    text_fail(loader->why, "there is not enough memory for the stored state");
    return false;
}

/* The first record whose key is not below `key`. */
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

static struct shelf find(const struct loader *loader, Stored__Kind kind, const struct record *owner)
{
    uint64_t serial = owner != NULL ? owner->serial : 0;
    return (struct shelf){seek(loader, record_key(kind, serial, 0)),
                          seek(loader, record_key(kind, serial + 1, 0))};
}

/* The message lasts until the next call. */
static void *decode(struct loader *loader, const struct change *record,
                    const ProtobufCMessageDescriptor *type)
{
    arena_reset(&loader->arena);
    loader->latest = record;
    loader->decoded++;
    void *message = message_decode(type, record->value.data, record->value.size, &loader->arena);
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
    struct shelf shelf = find(loader, kind, owner);
    for (const struct change *record = shelf.first; record < shelf.end; record++) {
        const void *message = decode(loader, record, type);
        if (message == NULL || !load(loader, message, context)) {
            return false;
        }
    }
    return true;
}

void loader_adopt(struct loader *loader, struct record *record)
{
    record_disown(record);
    record->serial = serial_of(loader->latest);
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
    struct shelf shelf = find(loader, STORED__KIND__OUTCOME, NULL);
    const struct change *found = seek(loader, record_key(STORED__KIND__OUTCOME, 0, stored->serial));
    if (found >= shelf.end || serial_of(found) != stored->serial ||
        (loader->outcomes[found - shelf.first]->body == NULL && !may_have_parts)) {
        return loader_damaged(loader, "its outcome is missing");
    }
    *outcome = outcome_share(loader->outcomes[found - shelf.first]);
    return true;
}

static bool load_outcome(struct loader *loader, const void *message, void *context)
{
    struct outcome **outcome = &loader->outcomes[(*(size_t *)context)++];
    if (!build_outcome(loader, message, outcome)) {
        return false;
    }
    loader_adopt(loader, &(*outcome)->record);
    (*outcome)->ledger = &loader->core->ledger;
    return true;
}

static bool index_records(struct loader *loader, const struct batch *records)
{
    struct ledger *ledger = &loader->core->ledger;
    size_t capacity = 0;
    size_t offset = 0;
    /* With room to spare, the array exists even for an empty journal. */
    while (ARRAY_RESERVE(loader->records, capacity, loader->count + 1)) {
        struct change *record = &loader->records[loader->count];
        if (!batch_next(records, &offset, record)) {
            return offset == records->size || loader_damaged(loader, "it is cut short");
        }
        if (record->kind != CHANGE_PUT || record->key.size != RECORD_KEY_SIZE ||
            serial_of(record) - 1 >= INT64_MAX ||
            (loader->count > 0 &&
             memcmp(record[-1].key.data, record->key.data, RECORD_KEY_SIZE) >= 0)) {
            return loader_damaged(loader, "a key is malformed or out of order");
        }
        ledger->last_serial = MAX(ledger->last_serial, serial_of(record));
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
    struct shelf shelf = find(loader, STORED__KIND__OUTCOME, NULL);
    loader->outcomes = calloc((size_t)(shelf.end - shelf.first) + 1, sizeof(struct outcome *));
    if (loader->outcomes == NULL) {
        return loader_no_memory(loader);
    }
    return loader_each(loader, STORED__KIND__OUTCOME, NULL, &stored__outcome__descriptor,
                       load_outcome, &(size_t){0});
}

void loader_close(struct loader *loader)
{
    /* Those that no record refers to any more leave the journal with this. */
    for (size_t i = 0; loader->outcomes != NULL && loader->outcomes[i] != NULL; i++) {
        outcome_drop(loader->outcomes[i]);
    }
    free(loader->outcomes);
    free(loader->records);
    arena_free(&loader->arena);
}
