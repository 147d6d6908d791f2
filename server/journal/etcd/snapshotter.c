/* Folds committed batches into a copy of the records, and writes snapshots on a thread. */
#include "server/journal/etcd/snapshotter.h"

#include "base/clock.h"
#include "base/thread.h"

enum {
    CHUNK_COST = 1024, /* In bytes, about what a key and its marker's history cost etcd. */
    SLACK_BYTES = 1024 * 1024,
    /* A small batch may delete much, so a fold also runs on a timer, using at most 1% of a core. */
    SHORTEST_REST_MS = 2000,
    REST_PER_WORK = 100,
};

static enum journal_result fold(struct snapshotter *snapshotter)
{
    uint64_t began_ms = clock_now_ms();
    struct batch all = snapshotter->records;
    batch_append(&all, snapshotter->changes.bytes, snapshotter->changes.size);
    all.incomplete |= snapshotter->changes.incomplete;
    snapshotter->stored_bytes += snapshotter->changes.size;
    batch_free(&snapshotter->changes);
    bool folded = batch_fold(&all, &snapshotter->records);
    batch_free(&all);
    uint64_t now_ms = clock_now_ms();
    snapshotter->due_ms = now_ms + MAX((now_ms - began_ms) * REST_PER_WORK, SHORTEST_REST_MS);
    return folded ? JOURNAL_OK : etcd_fail_no_memory(&snapshotter->client);
}

static void *fold_and_store(void *argument)
{
    struct snapshotter *snapshotter = argument;
    struct log *log = &snapshotter->log;
    snapshotter->result = fold(snapshotter);
    uint64_t chunks = log->head.chunks - log->base.chunks;
    if (snapshotter->result == JOURNAL_OK && chunks > 0 &&
        snapshotter->stored_bytes + chunks * CHUNK_COST >
            2 * snapshotter->records.size + SLACK_BYTES) {
        snapshotter->result = log_replace(&snapshotter->client, log, &snapshotter->records);
        snapshotter->stored_bytes = snapshotter->records.size;
        if (snapshotter->result == JOURNAL_OK) {
            compactor_compact(&snapshotter->compactor, &snapshotter->client);
        }
    }
    atomic_store(&snapshotter->folded, true);
    return NULL;
}

static bool is_due(const struct snapshotter *snapshotter, const struct log *log)
{
    uint64_t chunks = log->head.chunks - snapshotter->log.head.chunks;
    uint64_t growth = snapshotter->recent.size + chunks * CHUNK_COST;
    return chunks > 0 && (growth >= MAX(snapshotter->records.size / 2, SLACK_BYTES) ||
                          clock_now_ms() >= snapshotter->due_ms);
}

static void collect(struct snapshotter *snapshotter)
{
    pthread_join(snapshotter->thread, NULL);
    snapshotter->folding = false;
    atomic_store(&snapshotter->folded, false);
}

enum journal_result snapshotter_maintain(struct snapshotter *snapshotter, const struct log *log,
                                         struct text *why)
{
    if (atomic_load(&snapshotter->folded)) {
        collect(snapshotter);
        if (snapshotter->result != JOURNAL_OK) {
            *why = snapshotter->why;
            return snapshotter->result;
        }
    }
    if (snapshotter->folding || !is_due(snapshotter, log)) {
        return JOURNAL_OK;
    }
    snapshotter->log.term = log->term;
    snapshotter->log.head = log->head;
    snapshotter->changes = snapshotter->recent;
    snapshotter->recent = (struct batch){0};
    int error = thread_start(&snapshotter->thread, "etcd-snapshot", fold_and_store, snapshotter);
    if (error != 0) {
        text_fail(why, "cannot start a thread: %s", strerror(error));
        return JOURNAL_UNSURE;
    }
    snapshotter->folding = true;
    return JOURNAL_OK;
}

void snapshotter_add(struct snapshotter *snapshotter, const struct batch *changes)
{
    batch_append(&snapshotter->recent, changes->bytes, changes->size);
}

void snapshotter_fill(struct snapshotter *snapshotter, const struct log *log,
                      const struct batch *records, size_t stored_bytes)
{
    batch_append(&snapshotter->records, records->bytes, records->size);
    snapshotter->stored_bytes = stored_bytes;
    snapshotter->log = *log;
    /* The whole log counts as new, so that one which is long already is soon replaced. */
    snapshotter->log.head = log->base;
    snapshotter->due_ms = clock_now_ms() + SHORTEST_REST_MS;
}

void snapshotter_clear(struct snapshotter *snapshotter)
{
    if (snapshotter->folding) {
        atomic_store(&snapshotter->client.stop, true);
        collect(snapshotter);
        atomic_store(&snapshotter->client.stop, false);
    }
    batch_free(&snapshotter->recent);
    batch_free(&snapshotter->changes);
    batch_free(&snapshotter->records);
}

void snapshotter_open(struct snapshotter *snapshotter, struct etcd_cluster *cluster)
{
    *snapshotter = (struct snapshotter){0};
    etcd_client_open(&snapshotter->client, cluster, &snapshotter->why);
}

void snapshotter_close(struct snapshotter *snapshotter)
{
    snapshotter_clear(snapshotter);
    etcd_client_close(&snapshotter->client);
}
