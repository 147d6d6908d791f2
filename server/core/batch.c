/* Encodes, decodes and folds batches of changes. */
#include "server/core/batch.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/macros.h"

enum {
    LENGTH_SIZE = 4
};

static uint8_t *grow(struct batch *batch, size_t size)
{
    if (batch->incomplete || !ARRAY_RESERVE(batch->bytes, batch->capacity, batch->size + size)) {
        batch->incomplete = true;
        return NULL;
    }
    batch->size += size;
    return batch->bytes + batch->size - size;
}

static uint8_t *put_length(uint8_t *at, size_t length)
{
    uint32_t word = htobe32((uint32_t)length);
    return mempcpy(at, &word, sizeof word);
}

static uint8_t *add(struct batch *batch, enum change_kind kind, struct slice key, size_t value_size)
{
    batch->incomplete |= key.size > UINT32_MAX || value_size > UINT32_MAX;
    uint8_t *at = grow(batch, 1 + LENGTH_SIZE + key.size + LENGTH_SIZE + value_size);
    if (at == NULL) {
        return NULL;
    }
    *at++ = (uint8_t)kind;
    at = put_length(at, key.size);
    if (key.size > 0) {
        memcpy(at, key.data, key.size);
    }
    return put_length(at + key.size, value_size);
}

void batch_add(struct batch *batch, struct change change)
{
    uint8_t *room = add(batch, change.kind, change.key, change.value.size);
    if (room != NULL && change.value.size > 0) {
        memcpy(room, change.value.data, change.value.size);
    }
}

uint8_t *batch_add_room(struct batch *batch, struct slice key, size_t value_size)
{
    return add(batch, CHANGE_PUT, key, value_size);
}

void batch_add_damaged(struct batch *batch, struct slice key, struct slice value)
{
    uint8_t *room = batch_add_room(batch, key, 1 + value.size);
    if (room != NULL) {
        *room = DAMAGE_MARK;
        memcpy(room + 1, value.data, value.size);
    }
}

void batch_append(struct batch *batch, const void *bytes, size_t size)
{
    uint8_t *room = size > 0 ? grow(batch, size) : NULL;
    if (room != NULL) {
        memcpy(room, bytes, size);
    }
}

void batch_free(struct batch *batch)
{
    free(batch->bytes);
    *batch = (struct batch){0};
}

static bool take_slice(const struct batch *batch, size_t *at, struct slice *slice)
{
    if (batch->size - *at < LENGTH_SIZE) {
        return false;
    }
    uint32_t word = 0;
    memcpy(&word, batch->bytes + *at, sizeof word);
    *at += sizeof word;
    size_t size = be32toh(word);
    if (batch->size - *at < size) {
        return false;
    }
    *slice = (struct slice){batch->bytes + *at, size};
    *at += size;
    return true;
}

bool batch_next(const struct batch *batch, size_t *offset, struct change *change)
{
    if (*offset >= batch->size) {
        return false;
    }
    uint8_t kind = batch->bytes[*offset];
    size_t at = *offset + 1;
    if (kind < CHANGE_PUT || kind > CHANGE_DELETE_PREFIX || !take_slice(batch, &at, &change->key) ||
        !take_slice(batch, &at, &change->value)) {
        return false;
    }
    change->kind = kind;
    *offset = at;
    return true;
}

/* Keys point into one batch, so their addresses tell which change came first. */
static int by_key_then_age(const void *left_pointer, const void *right_pointer)
{
    const struct slice *left = &((const struct change *)left_pointer)->key;
    const struct slice *right = &((const struct change *)right_pointer)->key;
    int order = memcmp(left->data, right->data, MIN(left->size, right->size));
    order = order != 0 ? order : COMPARE(left->size, right->size);
    return order != 0 ? order : COMPARE(left->data, right->data);
}

static bool starts_with(struct slice key, struct slice prefix)
{
    return key.size >= prefix.size && memcmp(key.data, prefix.data, prefix.size) == 0;
}

/*
 * Adds the puts that no later change replaces or deletes. In sorted order a prefix comes just
 * before the keys that it covers, so the prefixes in force form a stack.
 */
static void add_survivors(struct change *sorted, size_t count, struct batch *records)
{
    struct slice *prefixes = NULL;
    size_t depth = 0;
    size_t capacity = 0;
    for (size_t i = 0; i < count && !records->incomplete; i++) {
        struct slice key = sorted[i].key;
        while (depth > 0 && !starts_with(key, prefixes[depth - 1])) {
            depth--;
        }
        bool deleted = depth > 0 && prefixes[depth - 1].data > key.data;
        bool replaced = i + 1 < count && sorted[i + 1].key.size == key.size &&
                        starts_with(sorted[i + 1].key, key);
        if (sorted[i].kind == CHANGE_PUT && !deleted && !replaced) {
            batch_add(records, sorted[i]);
        } else if (sorted[i].kind == CHANGE_DELETE_PREFIX && !deleted) {
            records->incomplete = !ARRAY_RESERVE(prefixes, capacity, depth + 1);
            if (!records->incomplete) {
                prefixes[depth++] = key;
            }
        }
    }
    free(prefixes);
}

bool batch_fold(const struct batch *changes, struct batch *records)
{
    struct change *all = NULL;
    size_t count = 0;
    size_t capacity = 0;
    size_t offset = 0;
    struct change change;
    *records = (struct batch){.incomplete = changes->incomplete};
    while (!records->incomplete && batch_next(changes, &offset, &change)) {
        records->incomplete = !ARRAY_RESERVE(all, capacity, count + 1);
        if (!records->incomplete) {
            all[count++] = change;
        }
    }
    bool whole = offset == changes->size;
    if (whole && count > 0) {
        qsort(all, count, sizeof *all, by_key_then_age);
        add_survivors(all, count, records);
    }
    free(all);
    return whole && !records->incomplete;
}
