/* Reads and writes the snapshot and the log in etcd, as checksummed chunks. */
#include "server/journal/etcd/log.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/parse.h"
#include "server/journal/etcd/checksums.h"
#include "server/journal/etcd/kv.h"

#define HEX "%016" PRIx64

enum {
    /* etcd takes 1.5 MiB unless told otherwise. Less keeps its other clients from waiting. */
    LARGEST_CHUNK = 256 * 1024,
    SMALLEST_CHUNK = 1024,
    CHUNKS_PER_READ = 64,
    /* The gateway of etcd 3.4.0 to 3.4.16 passes on no reply over 4 MiB. */
    CHUNKS_PER_CAPPED_READ = (4 << 20) / LARGEST_CHUNK - 1,
    READ_MS = 10000,
};

static struct log_position advance(struct log_position at, const uint8_t *chunk, size_t size)
{
    const struct hash_key key = {{at.checksum, at.chunks}};
    return (struct log_position){at.chunks + 1, hash_bytes(&key, chunk, size)};
}

static struct phrase marker_text(const struct log *log, enum log_marker marker)
{
    return marker == HEAD
               ? phrase_of(HEX " " HEX, log->head.chunks, log->head.checksum)
               : phrase_of(HEX " " HEX " " HEX " " HEX, log->base.chunks, log->base.checksum,
                           log->snapshot.chunks, log->snapshot.checksum);
}

static struct phrase snapshot_folder(uint64_t base)
{
    return phrase_of(SNAPSHOT_FOLDER HEX "/", base);
}

static struct phrase chunk_key(const char *folder, uint64_t number)
{
    return phrase_of("%s" HEX, folder, number);
}

static bool is_new(const struct etcd_meta *meta)
{
    return meta->format.chars[0] == '\0' && meta->markers[HEAD].chars[0] == '\0' &&
           meta->markers[BASE].chars[0] == '\0';
}

enum journal_result log_fail_damaged(struct etcd_client *client, const char *how)
{
    return etcd_fail(client, JOURNAL_REFUSED,
                     "the journal under %s in etcd is damaged, or is none: %s. It was left as it "
                     "is; restore etcd from a snapshot, or start afresh with another "
                     "--etcd-prefix",
                     QUOTED(client->cluster->config.prefix.chars), how);
}

static struct log_position parse_position(const char **chars)
{
    char *end = NULL;
    struct log_position position = {.chunks = strtoull(*chars, &end, 16)};
    position.checksum = strtoull(end, &end, 16);
    *chars = end;
    return position;
}

enum journal_result log_locate(struct etcd_client *client, const struct etcd_meta *meta,
                               struct log *log)
{
    *log = (struct log){.term = meta->term, .chunk_size = LARGEST_CHUNK};
    if (is_new(meta)) {
        return JOURNAL_OK;
    }
    int64_t format = 0;
    if (!parse_integer(meta->format.chars, 1, INT32_MAX, &format, client->why)) {
        return log_fail_damaged(client, FORMAT_KEY " is no number");
    }
    if (format > JOURNAL_FORMAT) {
        return etcd_fail(client, JOURNAL_REFUSED,
                         "the journal under %s in etcd has format %" PRId64
                         ", but musterd " MUSTER_VERSION " reads none after %d; upgrade musterd",
                         QUOTED(client->cluster->config.prefix.chars), format, JOURNAL_FORMAT);
    }
    const char *head = meta->markers[HEAD].chars;
    const char *base = meta->markers[BASE].chars;
    log->head = parse_position(&head);
    log->base = parse_position(&base);
    log->snapshot = parse_position(&base);
    for (enum log_marker marker = 0; marker < MARKER_COUNT; marker++) {
        if (strcmp(meta->markers[marker].chars, marker_text(log, marker).chars) != 0) {
            return log_fail_damaged(client, PHRASE("%s is no marker", MARKER_KEYS[marker]));
        }
    }
    return JOURNAL_OK;
}

static enum journal_result read_page(struct etcd_client *client, const char *from, const char *to,
                                     int limit, json_t **reply)
{
    json_t *request = kv_range(client, from, to);
    if (json_object_set_new(request, "limit", json_integer(limit)) != 0) {
        json_decref(request);
        request = NULL;
    }
    struct etcd_call call = {.path = "kv/range", .request = request, .slow_ms = READ_MS};
    return etcd_call(client, call, reply);
}

static enum journal_result take_chunk(struct etcd_client *client, const json_t *item,
                                      const char *folder, struct log_position *at,
                                      struct batch *bytes)
{
    struct phrase key = chunk_key(folder, at->chunks);
    size_t start = bytes->size;
    if (!kv_is(client, item, key.chars) || !kv_take_value(item, bytes)) {
        return bytes->incomplete ? etcd_fail_no_memory(client)
                                 : log_fail_damaged(client, PHRASE("%s is missing", key.chars));
    }
    size_t size = bytes->size - start;
    *at = advance(*at, size > 0 ? bytes->bytes + start : (const uint8_t *)"", size);
    return JOURNAL_OK;
}

/*
 * Reads a series in pages. Only the leader writes, so the pages agree without being pinned to a
 * revision, which might be compacted.
 */
static enum journal_result read_series(struct etcd_client *client, const char *folder,
                                       struct log_position at, struct log_position end,
                                       struct batch *bytes)
{
    enum journal_result result = JOURNAL_OK;
    size_t start = bytes->size;
    uint64_t most = CHUNKS_PER_READ;
    while (result == JOURNAL_OK && at.chunks < end.chunks) {
        uint64_t count = MIN(end.chunks - at.chunks, most);
        json_t *reply = NULL;
        result = read_page(client, chunk_key(folder, at.chunks).chars,
                           chunk_key(folder, at.chunks + count).chars, (int)count, &reply);
        if (result != JOURNAL_OK && client->too_large && count > CHUNKS_PER_CAPPED_READ) {
            most = CHUNKS_PER_CAPPED_READ;
            result = JOURNAL_OK;
            continue;
        }
        const json_t *items = json_object_get(reply, "kvs");
        for (size_t i = 0; i < count && result == JOURNAL_OK; i++) {
            result = take_chunk(client, json_array_get(items, i), folder, &at, bytes);
        }
        json_decref(reply);
    }
    if (result == JOURNAL_OK && (at.chunks != end.chunks || at.checksum != end.checksum) &&
        !checksums_mark_damage(bytes, start)) {
        return bytes->incomplete
                   ? etcd_fail_no_memory(client)
                   : log_fail_damaged(client, PHRASE("the checksum of %s is wrong", folder));
    }
    return result;
}

static enum journal_result expect_empty(struct etcd_client *client, const char *folder)
{
    json_t *reply = NULL;
    enum journal_result result = read_page(client, folder, kv_after(folder).chars, 1, &reply);
    if (json_array_size(json_object_get(reply, "kvs")) > 0) {
        result = log_fail_damaged(client, PHRASE("%s has keys, but there is no marker", folder));
    }
    json_decref(reply);
    return result;
}

enum journal_result log_read(struct etcd_client *client, const struct etcd_meta *meta,
                             const struct log *log, struct batch *changes)
{
    if (is_new(meta)) {
        enum journal_result result = expect_empty(client, LOG_FOLDER);
        return result == JOURNAL_OK ? expect_empty(client, SNAPSHOT_FOLDER) : result;
    }
    enum journal_result result = read_series(client, snapshot_folder(log->base.chunks).chars,
                                             (struct log_position){0}, log->snapshot, changes);
    return result == JOURNAL_OK ? read_series(client, LOG_FOLDER, log->base, log->head, changes)
                                : result;
}

json_t *log_cleanup_steps(const struct etcd_client *client, const struct etcd_meta *meta,
                          const struct log *log)
{
    if (is_new(meta)) {
        return json_pack("[o, o, o]", kv_put_text(client, FORMAT_KEY, PHRASE("%d", JOURNAL_FORMAT)),
                         kv_put_text(client, MARKER_KEYS[HEAD], marker_text(log, HEAD).chars),
                         kv_put_text(client, MARKER_KEYS[BASE], marker_text(log, BASE).chars));
    }
    return json_pack("[o, o]",
                     kv_delete(client, chunk_key(LOG_FOLDER, log->head.chunks).chars,
                               kv_after(LOG_FOLDER).chars),
                     kv_delete(client, snapshot_folder(log->base.chunks + 1).chars,
                               kv_after(SNAPSHOT_FOLDER).chars));
}

/* The steps that delete the log and the snapshots that a new snapshot replaces. */
static json_t *drop_before(const struct etcd_client *client, uint64_t base)
{
    return json_pack("[o, o]", kv_delete(client, LOG_FOLDER, chunk_key(LOG_FOLDER, base).chars),
                     kv_delete(client, SNAPSHOT_FOLDER, snapshot_folder(base).chars));
}

/*
 * Appends `bytes` to the series of `marker`, starting from `next`. On success `log` takes the
 * result.
 */
static enum journal_result write_series(struct etcd_client *client, struct log *log,
                                        struct log next, enum log_marker marker,
                                        const struct batch *bytes)
{
    struct phrase folder =
        marker == HEAD ? phrase_of(LOG_FOLDER) : snapshot_folder(next.base.chunks);
    struct log_position *end = marker == HEAD ? &next.head : &next.snapshot;
    struct phrase before = marker_text(log, marker);
    for (size_t offset = 0;;) {
        size_t size = MIN(bytes->size - offset, next.chunk_size);
        const uint8_t *chunk = size > 0 ? bytes->bytes + offset : (const uint8_t *)"";
        bool last = offset + size == bytes->size;
        struct log_position at = *end;
        *end = advance(at, chunk, size);
        struct phrase after = marker_text(&next, marker);
        json_t *steps =
            json_pack("[o]", kv_put(client, chunk_key(folder.chars, at.chunks).chars, chunk, size));
        if (last && marker == BASE) {
            steps = kv_join(steps, drop_before(client, next.base.chunks));
        }
        struct phrase previous = chunk_key(folder.chars, at.chunks - 1);
        enum journal_result result = election_write(
            client, (struct fenced_write){.term = log->term,
                                          .marker = marker,
                                          .before = before.chars,
                                          .after = last ? after.chars : NULL,
                                          .needs = offset > 0 ? previous.chars : NULL,
                                          .steps = steps});
        if (result != JOURNAL_OK && client->too_large && size > SMALLEST_CHUNK) {
            next.chunk_size = size / 2;
            *end = at;
        } else if (result != JOURNAL_OK) {
            return result;
        } else if (last) {
            *log = next;
            return JOURNAL_OK;
        } else {
            offset += size;
        }
    }
}

static enum journal_result write_with_checksums(struct etcd_client *client, struct log *log,
                                                struct log next, enum log_marker marker,
                                                const struct batch *changes)
{
    struct batch checksummed = {0};
    checksums_add(changes, &checksummed);
    enum journal_result result = checksummed.incomplete
                                     ? etcd_fail_no_memory(client)
                                     : write_series(client, log, next, marker, &checksummed);
    batch_free(&checksummed);
    return result;
}

enum journal_result log_append(struct etcd_client *client, struct log *log,
                               const struct batch *changes)
{
    return write_with_checksums(client, log, *log, HEAD, changes);
}

enum journal_result log_replace(struct etcd_client *client, struct log *log,
                                const struct batch *records)
{
    struct log next = *log;
    next.base = log->head;
    next.snapshot = (struct log_position){0};
    return write_with_checksums(client, log, next, BASE, records);
}
