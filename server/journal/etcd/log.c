#include "server/journal/etcd/log.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/parse.h"
#include "server/journal/etcd/kv.h"
#include "server/journal/etcd/sums.h"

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

static struct position advance(struct position at, const uint8_t *chunk, size_t size)
{
    const struct hash_key key = {{at.checksum, at.chunks}};
    return (struct position){at.chunks + 1, hash_bytes(&key, chunk, size)};
}

static struct phrase marker_text(const struct log *log, enum marker marker)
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

static bool is_new(const struct survey *survey)
{
    return survey->format.chars[0] == '\0' && survey->markers[HEAD].chars[0] == '\0' &&
           survey->markers[BASE].chars[0] == '\0';
}

enum journal_result log_fail_damaged(struct gateway *gateway, const char *how)
{
    return gateway_fail(
        gateway, JOURNAL_REFUSED,
        "the journal under %s in etcd is damaged, or is none: %s. It was left as it "
        "is; restore etcd from a snapshot, or start afresh with another "
        "--etcd-prefix",
        QUOTED(gateway->cluster->config.prefix.chars), how);
}

static struct position parse_position(const char **chars)
{
    char *end = NULL;
    struct position position = {.chunks = strtoull(*chars, &end, 16)};
    position.checksum = strtoull(end, &end, 16);
    *chars = end;
    return position;
}

enum journal_result log_locate(struct gateway *gateway, const struct survey *survey,
                               struct log *log)
{
    *log = (struct log){.term = survey->term, .chunk_size = LARGEST_CHUNK};
    if (is_new(survey)) {
        return JOURNAL_OK;
    }
    int64_t format = 0;
    if (!parse_integer(survey->format.chars, 1, INT32_MAX, &format, gateway->why)) {
        return log_fail_damaged(gateway, FORMAT_KEY " is no number");
    }
    if (format > JOURNAL_FORMAT) {
        return gateway_fail(gateway, JOURNAL_REFUSED,
                            "the journal under %s in etcd has format %" PRId64
                            ", but musterd " MUSTER_VERSION " reads none after %d; upgrade musterd",
                            QUOTED(gateway->cluster->config.prefix.chars), format, JOURNAL_FORMAT);
    }
    const char *head = survey->markers[HEAD].chars;
    const char *base = survey->markers[BASE].chars;
    log->head = parse_position(&head);
    log->base = parse_position(&base);
    log->snapshot = parse_position(&base);
    for (enum marker marker = 0; marker < MARKER_COUNT; marker++) {
        if (strcmp(survey->markers[marker].chars, marker_text(log, marker).chars) != 0) {
            return log_fail_damaged(gateway, PHRASE("%s is no marker", MARKER_KEYS[marker]));
        }
    }
    return JOURNAL_OK;
}

static enum journal_result read_page(struct gateway *gateway, const char *from, const char *to,
                                     int limit, json_t **reply)
{
    json_t *request = kv_range(gateway, from, to);
    if (json_object_set_new(request, "limit", json_integer(limit)) != 0) {
        json_decref(request);
        request = NULL;
    }
    struct etcd_call call = {.path = "kv/range", .request = request, .slow_ms = READ_MS};
    return gateway_call(gateway, call, reply);
}

static enum journal_result take_chunk(struct gateway *gateway, const json_t *item,
                                      const char *folder, struct position *at, struct batch *bytes)
{
    struct phrase key = chunk_key(folder, at->chunks);
    size_t start = bytes->size;
    if (!kv_is(gateway, item, key.chars) || !kv_take_value(item, bytes)) {
        return bytes->incomplete ? gateway_no_memory(gateway)
                                 : log_fail_damaged(gateway, PHRASE("%s is missing", key.chars));
    }
    size_t size = bytes->size - start;
    *at = advance(*at, size > 0 ? bytes->bytes + start : (const uint8_t *)"", size);
    return JOURNAL_OK;
}

/* Only the leader writes, so the pages agree without a revision, which might be compacted. */
static enum journal_result read_series(struct gateway *gateway, const char *folder,
                                       struct position at, struct position end, struct batch *bytes)
{
    enum journal_result result = JOURNAL_OK;
    size_t start = bytes->size;
    uint64_t most = CHUNKS_PER_READ;
    while (result == JOURNAL_OK && at.chunks < end.chunks) {
        uint64_t count = MIN(end.chunks - at.chunks, most);
        json_t *reply = NULL;
        result = read_page(gateway, chunk_key(folder, at.chunks).chars,
                           chunk_key(folder, at.chunks + count).chars, (int)count, &reply);
        if (result != JOURNAL_OK && gateway->too_large && count > CHUNKS_PER_CAPPED_READ) {
            most = CHUNKS_PER_CAPPED_READ;
            result = JOURNAL_OK;
            continue;
        }
        const json_t *items = json_object_get(reply, "kvs");
        for (size_t i = 0; i < count && result == JOURNAL_OK; i++) {
            result = take_chunk(gateway, json_array_get(items, i), folder, &at, bytes);
        }
        json_decref(reply);
    }
    if (result == JOURNAL_OK && (at.chunks != end.chunks || at.checksum != end.checksum) &&
        !sums_mark_damage(bytes, start)) {
        return bytes->incomplete
                   ? gateway_no_memory(gateway)
                   : log_fail_damaged(gateway, PHRASE("the checksum of %s is wrong", folder));
    }
    return result;
}

static enum journal_result expect_empty(struct gateway *gateway, const char *folder)
{
    json_t *reply = NULL;
    enum journal_result result = read_page(gateway, folder, kv_after(folder).chars, 1, &reply);
    if (json_array_size(json_object_get(reply, "kvs")) > 0) {
        result = log_fail_damaged(gateway, PHRASE("%s has keys, but there is no marker", folder));
    }
    json_decref(reply);
    return result;
}

enum journal_result log_read(struct gateway *gateway, const struct survey *survey,
                             const struct log *log, struct batch *changes)
{
    if (is_new(survey)) {
        enum journal_result result = expect_empty(gateway, LOG_FOLDER);
        return result == JOURNAL_OK ? expect_empty(gateway, SNAPSHOT_FOLDER) : result;
    }
    enum journal_result result = read_series(gateway, snapshot_folder(log->base.chunks).chars,
                                             (struct position){0}, log->snapshot, changes);
    return result == JOURNAL_OK ? read_series(gateway, LOG_FOLDER, log->base, log->head, changes)
                                : result;
}

json_t *log_sweep(const struct gateway *gateway, const struct survey *survey, const struct log *log)
{
    if (is_new(survey)) {
        return json_pack("[o, o, o]",
                         kv_put_text(gateway, FORMAT_KEY, PHRASE("%d", JOURNAL_FORMAT)),
                         kv_put_text(gateway, MARKER_KEYS[HEAD], marker_text(log, HEAD).chars),
                         kv_put_text(gateway, MARKER_KEYS[BASE], marker_text(log, BASE).chars));
    }
    return json_pack("[o, o]",
                     kv_delete(gateway, chunk_key(LOG_FOLDER, log->head.chunks).chars,
                               kv_after(LOG_FOLDER).chars),
                     kv_delete(gateway, snapshot_folder(log->base.chunks + 1).chars,
                               kv_after(SNAPSHOT_FOLDER).chars));
}

/* What a new snapshot makes needless. */
static json_t *drop_before(const struct gateway *gateway, uint64_t base)
{
    return json_pack("[o, o]", kv_delete(gateway, LOG_FOLDER, chunk_key(LOG_FOLDER, base).chars),
                     kv_delete(gateway, SNAPSHOT_FOLDER, snapshot_folder(base).chars));
}

/* Continues the series that `marker` ends in `next`. Once that is done, `log` becomes `next`. */
static enum journal_result write_series(struct gateway *gateway, struct log *log, struct log next,
                                        enum marker marker, const struct batch *bytes)
{
    struct phrase folder =
        marker == HEAD ? phrase_of(LOG_FOLDER) : snapshot_folder(next.base.chunks);
    struct position *end = marker == HEAD ? &next.head : &next.snapshot;
    struct phrase before = marker_text(log, marker);
    for (size_t offset = 0;;) {
        size_t size = MIN(bytes->size - offset, next.chunk_size);
        const uint8_t *chunk = size > 0 ? bytes->bytes + offset : (const uint8_t *)"";
        bool last = offset + size == bytes->size;
        struct position at = *end;
        *end = advance(at, chunk, size);
        struct phrase after = marker_text(&next, marker);
        json_t *steps = json_pack(
            "[o]", kv_put(gateway, chunk_key(folder.chars, at.chunks).chars, chunk, size));
        if (last && marker == BASE) {
            steps = kv_join(steps, drop_before(gateway, next.base.chunks));
        }
        struct phrase previous = chunk_key(folder.chars, at.chunks - 1);
        enum journal_result result = election_write(
            gateway, (struct fenced_write){.term = log->term,
                                           .marker = marker,
                                           .before = before.chars,
                                           .after = last ? after.chars : NULL,
                                           .needs = offset > 0 ? previous.chars : NULL,
                                           .steps = steps});
        if (result != JOURNAL_OK && gateway->too_large && size > SMALLEST_CHUNK) {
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

static enum journal_result write_summed(struct gateway *gateway, struct log *log, struct log next,
                                        enum marker marker, const struct batch *changes)
{
    struct batch summed = {0};
    sums_add(changes, &summed);
    enum journal_result result = summed.incomplete
                                     ? gateway_no_memory(gateway)
                                     : write_series(gateway, log, next, marker, &summed);
    batch_free(&summed);
    return result;
}

enum journal_result log_append(struct gateway *gateway, struct log *log,
                               const struct batch *changes)
{
    return write_summed(gateway, log, *log, HEAD, changes);
}

enum journal_result log_replace(struct gateway *gateway, struct log *log,
                                const struct batch *records)
{
    struct log next = *log;
    next.base = log->head;
    next.snapshot = (struct position){0};
    return write_summed(gateway, log, next, BASE, records);
}
