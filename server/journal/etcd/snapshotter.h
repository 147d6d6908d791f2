/*
 * Keeps the log in etcd short. It holds a copy of the records, and now and then a thread folds the
 * new batches into that. Once etcd holds much more than the copy, the thread writes the copy as a
 * snapshot. Commits go on meanwhile.
 */
#pragma once

#include <pthread.h>

#include "server/journal/etcd/compactor.h"
#include "server/journal/etcd/log.h"

struct snapshotter {
    /* Only the journal's thread uses these. */
    struct batch recent;
    bool folding;
    pthread_t thread;

    /* While `folding` is set, only the snapshotter's thread uses these. */
    struct batch records, changes;
    struct log log;
    uint64_t stored_bytes;
    uint64_t due_ms;
    struct compactor compactor;
    enum journal_result result;
    struct text why;
    struct etcd_client client;
    atomic_bool folded;
};

void snapshotter_open(struct snapshotter *snapshotter, struct etcd_cluster *cluster);
void snapshotter_close(struct snapshotter *snapshotter);

/* Stops the thread, and forgets the records. */
void snapshotter_clear(struct snapshotter *snapshotter);

/* Starts from the `records` of a load, which read `stored_bytes` from etcd. */
void snapshotter_fill(struct snapshotter *snapshotter, const struct log *log,
                      const struct batch *records, size_t stored_bytes);

/* Takes note of a batch that has been committed. */
void snapshotter_add(struct snapshotter *snapshotter, const struct batch *changes);

/* Starts or joins the thread. A failure ends the term, as one of log_replace() does. */
enum journal_result snapshotter_maintain(struct snapshotter *snapshotter, const struct log *log,
                                         struct text *why);
