#include "server/journal/etcd/mirror.h"

#include "base/clock.h"
#include "base/thread.h"

enum {
    CHUNK_COST = 1024, /* In bytes, about what a key and its marker's history cost etcd. */
    SLACK_BYTES = 1024 * 1024,
    /* A small batch may delete much, so time alone calls for a fold too, at 1% of a core. */
    SHORTEST_REST_MS = 2000,
    REST_PER_WORK = 100,
};

static enum journal_result fold(struct mirror *mirror)
{
    uint64_t began_ms = clock_now_ms();
    struct batch all = mirror->records;
    batch_append(&all, mirror->changes.bytes, mirror->changes.size);
    all.incomplete |= mirror->changes.incomplete;
    mirror->stored_bytes += mirror->changes.size;
    batch_free(&mirror->changes);
    bool folded = batch_fold(&all, &mirror->records);
    batch_free(&all);
    uint64_t now_ms = clock_now_ms();
    mirror->due_ms = now_ms + MAX((now_ms - began_ms) * REST_PER_WORK, SHORTEST_REST_MS);
    return folded ? JOURNAL_OK : gateway_no_memory(&mirror->gateway);
}

static void *fold_and_store(void *argument)
{
    struct mirror *mirror = argument;
    struct log *log = &mirror->log;
    mirror->result = fold(mirror);
    uint64_t chunks = log->head.chunks - log->base.chunks;
    if (mirror->result == JOURNAL_OK && chunks > 0 &&
        mirror->stored_bytes + chunks * CHUNK_COST > 2 * mirror->records.size + SLACK_BYTES) {
        mirror->result = log_replace(&mirror->gateway, log, &mirror->records);
        mirror->stored_bytes = mirror->records.size;
        if (mirror->result == JOURNAL_OK) {
            compactor_compact(&mirror->compactor, &mirror->gateway);
        }
    }
    atomic_store(&mirror->folded, true);
    return NULL;
}

static bool is_due(const struct mirror *mirror, const struct log *log)
{
    uint64_t chunks = log->head.chunks - mirror->log.head.chunks;
    uint64_t growth = mirror->recent.size + chunks * CHUNK_COST;
    return chunks > 0 && (growth >= MAX(mirror->records.size / 2, SLACK_BYTES) ||
                          clock_now_ms() >= mirror->due_ms);
}

static void collect(struct mirror *mirror)
{
    pthread_join(mirror->thread, NULL);
    mirror->folding = false;
    atomic_store(&mirror->folded, false);
}

enum journal_result mirror_tend(struct mirror *mirror, const struct log *log, struct text *why)
{
    if (atomic_load(&mirror->folded)) {
        collect(mirror);
        if (mirror->result != JOURNAL_OK) {
            *why = mirror->why;
            return mirror->result;
        }
    }
    if (mirror->folding || !is_due(mirror, log)) {
        return JOURNAL_OK;
    }
    mirror->log.term = log->term;
    mirror->log.head = log->head;
    mirror->changes = mirror->recent;
    mirror->recent = (struct batch){0};
    int error = thread_start(&mirror->thread, "etcd-snapshot", fold_and_store, mirror);
    if (error != 0) {
        text_fail(why, "cannot start a thread: %s", strerror(error));
        return JOURNAL_UNSURE;
    }
    mirror->folding = true;
    return JOURNAL_OK;
}

void mirror_add(struct mirror *mirror, const struct batch *changes)
{
    batch_append(&mirror->recent, changes->bytes, changes->size);
}

void mirror_fill(struct mirror *mirror, const struct log *log, const struct batch *records,
                 size_t stored_bytes)
{
    batch_append(&mirror->records, records->bytes, records->size);
    mirror->stored_bytes = stored_bytes;
    mirror->log = *log;
    /* The whole log counts as new, so that one which is long already is soon replaced. */
    mirror->log.head = log->base;
    mirror->due_ms = clock_now_ms() + SHORTEST_REST_MS;
}

void mirror_clear(struct mirror *mirror)
{
    if (mirror->folding) {
        atomic_store(&mirror->gateway.stop, true);
        collect(mirror);
        atomic_store(&mirror->gateway.stop, false);
    }
    batch_free(&mirror->recent);
    batch_free(&mirror->changes);
    batch_free(&mirror->records);
}

void mirror_open(struct mirror *mirror, struct cluster *cluster)
{
    *mirror = (struct mirror){0};
    gateway_open(&mirror->gateway, cluster, &mirror->why);
}

void mirror_close(struct mirror *mirror)
{
    mirror_clear(mirror);
    gateway_close(&mirror->gateway);
}
