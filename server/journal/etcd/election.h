/*
 * Leader election and fencing. The leader holds one key under its lease, and the revision at which
 * it wrote that key is its term. Every write is conditional on the term. So no write of an earlier
 * term can land, whether it is another store's or a delayed one of our own.
 */
#pragma once

#include "server/journal/etcd/lease.h"

#define META_FOLDER "meta/"
#define FORMAT_KEY META_FOLDER "format"
#define LEADER_KEY META_FOLDER "leader"
#define STEP_DOWN_KEY META_FOLDER "plea"

/* Each marker is a key that commits a series of chunks; see log.h. */
enum log_marker {
    HEAD,
    BASE,
    MARKER_COUNT
};

extern const char *const MARKER_KEYS[MARKER_COUNT];

/* What the keys under meta/ held at one revision. A missing key's text is empty. */
struct etcd_meta {
    struct phrase format, markers[MARKER_COUNT];
    char leader[JOURNAL_LEADER_SIZE];
    uint64_t term, lease; /* 0 while nobody leads. */
    char step_down_requester[JOURNAL_LEADER_SIZE];
    uint64_t step_down_revision; /* That of the latest request to step down, or 0. */
    uint64_t revision;
};

/* A linearizable read: it shows every write that had ended when it began. */
enum journal_result election_read_meta(struct etcd_client *client, struct etcd_meta *meta);

/*
 * Begins a new term and does `steps`, provided that etcd still matches `meta`, in which nobody
 * leads or `lease` does. Updates the leader in `meta`, also for JOURNAL_FULL and JOURNAL_STANDBY.
 * Releases `steps`.
 */
enum journal_result election_claim(struct etcd_client *client, const struct lease *lease,
                                   const char *address, json_t *steps, struct etcd_meta *meta);

/* Does `steps` if all is still as `meta` says, and releases them. Leaves `why` alone. */
void election_try(struct etcd_client *client, json_t *steps, const struct etcd_meta *meta);

struct fenced_write {
    uint64_t term;
    enum log_marker marker;
    const char *before;
    const char *after; /* What the marker is to hold, or NULL if it stays. */
    const char *needs; /* A key that must exist, or NULL. */
    json_t *steps;     /* The write releases them. */
};

/* Does the steps, at most once, while the term lasts and the marker holds `before`. */
enum journal_result election_write(struct etcd_client *client, struct fenced_write write);

/* Returns JOURNAL_STANDBY, for a `meta` that shows another term than ours. */
enum journal_result election_fail_lost(struct etcd_client *client, const struct etcd_meta *meta);

bool election_markers_differ(const struct etcd_meta *before, const struct etcd_meta *after);

/* Returns JOURNAL_UNSURE, for markers that someone else has moved within our term. */
enum journal_result election_fail_changed(struct etcd_client *client);
