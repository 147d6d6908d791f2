/*
 * A copy of what the log adds up to. Now and then a thread folds the new batches into it and, once
 * etcd holds much more than that, writes it as a snapshot. Commits go on meanwhile.
 */
#pragma once

#include <pthread.h>

#include "server/journal/etcd/compactor.h"
#include "server/journal/etcd/log.h"

struct mirror {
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
    struct gateway gateway;
    atomic_bool folded;
};

void mirror_open(struct mirror *mirror, struct cluster *cluster);
void mirror_close(struct mirror *mirror);

/* Stops the thread, and forgets the records. */
void mirror_clear(struct mirror *mirror);

/* After a load, which read `stored_bytes` to get `records`. */
void mirror_fill(struct mirror *mirror, const struct log *log, const struct batch *records,
                 size_t stored_bytes);

/* After a commit. */
void mirror_add(struct mirror *mirror, const struct batch *changes);

/* Starts or collects the thread. A failure ends the term, as one of log_replace() does. */
enum journal_result mirror_tend(struct mirror *mirror, const struct log *log, struct text *why);
