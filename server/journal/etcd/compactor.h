/*
 * etcd keeps every old revision until it is compacted, and then for all of its users at once. So
 * these do nothing on an etcd that holds anyone else's keys, unless --etcd-compact says otherwise.
 * They report to the log, since the journal is sound without them.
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

/* For an etcd that is full: compacts, shrinks the members' files, and if that helped, disarms. */
void compactor_reclaim(struct compactor *compactor, struct etcd_client *client);

/* The same, at once and however little it gains: a removal needs only a little. */
void compactor_reclaim_now(struct compactor *compactor, struct etcd_client *client);
