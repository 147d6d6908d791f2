/*
 * How records lie in etcd: a snapshot, and after it the log of batches. Each is a series of bytes,
 * cut into chunks that fit etcd's limits. A series' marker says how many chunks count and holds
 * their checksum. It moves with the last chunk of a write, which so takes effect whole.
 *
 *   meta/format          JOURNAL_FORMAT, in decimal
 *   meta/leader          the leader's address; see election.h
 *   meta/plea            a standby that asks the leader to step down; see step_down.h
 *   meta/head            the end of the log, as CHUNKS CHECKSUM
 *   meta/base            where the snapshot ends in the log, then its own end, in the same form
 *   log/N                from the base up to the head
 *   snapshot/BASE/N      from 0
 *
 * Other numbers are 16 hexadecimal digits. A checksum is SipHash-1-3 of the last chunk, keyed with
 * the checksum and the count of those before it. checksums.h adds one for each change.
 */
#pragma once

#include "server/journal/etcd/election.h"

#define LOG_FOLDER "log/"
#define SNAPSHOT_FOLDER "snapshot/"

struct log_position {
    uint64_t chunks, checksum;
};

struct log {
    uint64_t term;
    struct log_position head, base, snapshot;
    size_t chunk_size;
};

/*
 * Parses the markers in `meta`. Returns JOURNAL_REFUSED if they are damaged or of a newer format.
 */
enum journal_result log_locate(struct etcd_client *client, const struct etcd_meta *meta,
                               struct log *log);

/* Appends the snapshot and the log to `changes`. JOURNAL_REFUSED if they are damaged. */
enum journal_result log_read(struct etcd_client *client, const struct etcd_meta *meta,
                             const struct log *log, struct batch *changes);

/*
 * Returns the steps that delete unfinished writes, or that set up a new journal. Each chunk of a
 * write requires the one before it, so a delayed request cannot finish a write that was deleted.
 */
json_t *log_cleanup_steps(const struct etcd_client *client, const struct etcd_meta *meta,
                          const struct log *log);

/* After either of these has failed, nothing more may be written in the term. */
enum journal_result log_append(struct etcd_client *client, struct log *log,
                               const struct batch *changes);

/* Replaces all up to the head with a snapshot. A copy of `log` may be appended to meanwhile. */
enum journal_result log_replace(struct etcd_client *client, struct log *log,
                                const struct batch *records);

enum journal_result log_fail_damaged(struct etcd_client *client, const char *how);
