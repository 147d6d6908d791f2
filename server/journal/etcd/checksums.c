/* Adds a checksum for each change of a write, and uses them to find damaged values. */
#include "server/journal/etcd/checksums.h"

#include <endian.h>
#include <string.h>

#include "base/hash.h"

static const uint8_t KEY[] = {'s', 'u', 'm', 's'};

struct change_checksums {
    uint32_t head, value;
};

static uint32_t checksum_of(const uint8_t *bytes, size_t size)
{
    return htobe32((uint32_t)hash_bytes(&(struct hash_key){0}, bytes, size));
}

static bool next_with_checksums(const struct batch *changes, size_t *offset, struct change *change,
                                struct change_checksums *checksums)
{
    size_t start = *offset;
    if (!batch_next(changes, offset, change)) {
        return false;
    }
    checksums->head = checksum_of(changes->bytes + start, *offset - start - change->value.size);
    checksums->value = checksum_of(change->value.data, change->value.size);
    return true;
}

void checksums_add(const struct batch *changes, struct batch *checksummed)
{
    struct batch list = {0};
    struct change change;
    struct change_checksums checksums;
    for (size_t offset = 0; next_with_checksums(changes, &offset, &change, &checksums);) {
        batch_append(&list, &checksums, sizeof checksums);
    }
    batch_append(checksummed, changes->bytes, changes->size);
    if (list.size > 0) {
        batch_add(checksummed,
                  (struct change){CHANGE_DELETE, {KEY, sizeof KEY}, {list.bytes, list.size}});
    }
    checksummed->incomplete |= list.incomplete;
    batch_free(&list);
}

/* Steps over one write, and gives its changes and their checksums. */
static bool next_write(const struct batch *changes, size_t *offset, struct batch *write,
                       struct slice *list)
{
    size_t start = *offset;
    struct change change;
    for (size_t end = start, count = 0; batch_next(changes, offset, &change);
         end = *offset, count++) {
        if (change.kind == CHANGE_DELETE && change.key.size == sizeof KEY &&
            memcmp(change.key.data, KEY, sizeof KEY) == 0) {
            *write = (struct batch){.bytes = changes->bytes + start, .size = end - start};
            *list = change.value;
            return list->size == count * sizeof(struct change_checksums);
        }
    }
    return false;
}

static bool mark_write(const struct batch *write, struct slice list, struct batch *marked,
                       size_t *damaged)
{
    struct change change;
    struct change_checksums found;
    for (size_t offset = 0; next_with_checksums(write, &offset, &change, &found);) {
        struct change_checksums expected;
        memcpy(&expected, list.data, sizeof expected);
        list.data += sizeof expected;
        if (found.head != expected.head) {
            return false;
        }
        bool sound = found.value == expected.value;
        if (sound || change.kind != CHANGE_PUT) {
            batch_add(marked, change);
        } else {
            batch_add_damaged(marked, change.key, change.value);
        }
        *damaged += sound ? 0 : 1;
    }
    return true;
}

bool checksums_mark_damage(struct batch *changes, size_t start)
{
    struct batch marked = {0};
    size_t damaged = 0;
    bool placed = true;
    batch_append(&marked, changes->bytes, start);
    for (size_t offset = start; placed && offset < changes->size;) {
        struct batch write;
        struct slice list;
        placed = next_write(changes, &offset, &write, &list) &&
                 mark_write(&write, list, &marked, &damaged);
    }
    batch_free(changes);
    *changes = marked;
    return placed && damaged > 0 && !marked.incomplete;
}
