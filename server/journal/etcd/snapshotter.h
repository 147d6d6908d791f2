/*
 * A copy of what the log adds up to. Now and then a thread folds the new batches into it and, once
 * etcd holds much more than that, writes it as a snapshot. Commits go on meanwhile.
 */
#pragma once

#include <pthread.h>

#include "server/journal/etcd/compactor.h"
#include "server/journal/etcd/log.h"

struct snapshotter {
    /* The journal thread's. */
    struct batch recent;
    bool folding;
    pthread_t thread;

    /* The other thread's while it is folding. */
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

/* After a load, which read `stored_bytes` to get `records`. */
void snapshotter_fill(struct snapshotter *snapshotter, const struct log *log,
                      const struct batch *records, size_t stored_bytes);

/* After a commit. */
void snapshotter_add(struct snapshotter *snapshotter, const struct batch *changes);

/* Starts or collects the thread. A failure ends the term, as one of log_replace() does. */
enum journal_result snapshotter_maintain(struct snapshotter *snapshotter, const struct log *log,
                                         struct text *why);
