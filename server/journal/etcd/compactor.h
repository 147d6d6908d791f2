/*
 * Frees space in etcd. A compaction drops old revisions for all of etcd's users, so these do
 * nothing on an etcd that holds anyone else's keys, unless --etcd-compact says otherwise. They only
 * log their failures, since the journal is sound without them.
 */
#pragma once

#include "server/journal/etcd/client.h"

/* Start one with `= {0}`. */
struct compactor {
    uint64_t shared_until_ms, reclaim_due_ms;
    bool warned;
};

/* Drops the revisions before the current one. */
void compactor_compact(struct compactor *compactor, struct etcd_client *client);

/* For a full etcd: compacts it, defragments its members and, if that helped, disarms the alarm. */
void compactor_reclaim(struct compactor *compactor, struct etcd_client *client);

/*
 * Does the same at once, however little it gains, since removing a job needs only a little space.
 */
void compactor_reclaim_now(struct compactor *compactor, struct etcd_client *client);
