/* Implements the journal's operations on etcd: standing by, taking over, committing, resigning. */
#include "server/journal/etcd/etcd.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "server/journal/etcd/login.h"
#include "server/journal/etcd/quota.h"
#include "server/journal/etcd/snapshotter.h"
#include "server/journal/etcd/step_down.h"

enum {
    CHECKS_PER_LEASE = 5, /* So that even an idle leader soon learns that it is none. */
    FULL_CHECK_INTERVAL_MS = 1000,
};

struct etcd {
    struct journal journal;
    char address[JOURNAL_LEADER_SIZE];
    struct etcd_cluster cluster;
    struct etcd_client client;
    struct lease lease;
    struct log log;
    struct snapshotter snapshotter;
    struct compactor compactor;
    struct quota quota;
    struct step_down step_down;
    uint64_t abstain_until_ms; /* After resigning, it does not campaign until then. */

    bool full; /* etcd had no space to begin a term for writing, so the store only reads. */
    struct text why_full;
    uint64_t checked_ms;
};

static struct etcd *etcd_of(struct journal *journal)
{
    return OWNER(journal, struct etcd, journal);
}

static bool leads(const struct etcd *etcd, const struct etcd_meta *meta)
{
    return meta->lease != 0 && meta->lease == etcd->lease.id;
}

static enum journal_result stand_by(struct etcd *etcd, const struct etcd_meta *meta)
{
    bool elsewhere = strcmp(meta->leader, etcd->address) != 0;
    snprintf(etcd->journal.leader, sizeof etcd->journal.leader, "%s",
             elsewhere ? meta->leader : "");
    lease_release(&etcd->lease, &etcd->client);
    if (elsewhere && meta->term != 0) {
        step_down_request(&etcd->step_down, &etcd->client, meta, etcd->address,
                          etcd->journal.silent_ms);
    }
    /* Only clients need to know, so an idle standby does not ask etcd. */
    etcd->journal.failing_over = meta->lease != 0 &&
                                 etcd->journal.silent_ms < etcd->cluster.config.lease_ms &&
                                 lease_is_overdue(&etcd->client, meta->lease);
    return elsewhere ? election_fail_lost(&etcd->client, meta)
                     : etcd_fail(&etcd->client, JOURNAL_STANDBY,
                                 "standing by: an earlier store at %s still holds the lease; if "
                                 "this lasts, give each store an --advertise of its own",
                                 etcd->address);
}

/* Begins the term in which we write. If etcd is full we keep the old term, and only read. */
static enum journal_result begin_writing(struct etcd *etcd, struct etcd_meta *meta)
{
    struct etcd_client *client = &etcd->client;
    enum journal_result result = election_claim(client, &etcd->lease, etcd->address,
                                                log_cleanup_steps(client, meta, &etcd->log), meta);
    etcd->log.term = meta->term;
    etcd->full = result == JOURNAL_FULL;
    etcd->why_full = etcd->journal.why;
    if (!etcd->full) {
        return result;
    }
    if (!leads(etcd, meta)) {
        return election_fail_lost(client, meta);
    }
    /* A full etcd still takes deletions alone, and half a snapshot may be what has filled it. */
    election_try(client, log_cleanup_steps(client, meta, &etcd->log), meta);
    return JOURNAL_OK;
}

/* Writes nothing but the leader's key until the journal has proved sound. */
static enum journal_result take_over(struct etcd *etcd, struct etcd_meta *meta,
                                     struct batch *records)
{
    struct etcd_client *client = &etcd->client;
    struct batch changes = {0};
    enum journal_result result = log_read(client, meta, &etcd->log, &changes);
    if (result == JOURNAL_OK && !batch_fold(&changes, records)) {
        result = records->incomplete ? etcd_fail_no_memory(client)
                                     : log_fail_damaged(client, "a batch cannot be read");
    }
    size_t stored_bytes = changes.size;
    batch_free(&changes);
    if (result == JOURNAL_REFUSED) {
        /* A successor's snapshot, or a delayed write of ours, looks like damage too. */
        struct text why = etcd->journal.why;
        struct etcd_meta after;
        bool unchanged = election_read_meta(client, &after) == JOURNAL_OK &&
                         after.term == meta->term && !election_markers_differ(meta, &after);
        etcd->journal.why = why;
        return unchanged ? result : election_fail_changed(client);
    }
    if (result == JOURNAL_OK) {
        result = begin_writing(etcd, meta);
    }
    if (result == JOURNAL_OK) {
        snapshotter_fill(&etcd->snapshotter, &etcd->log, records, stored_bytes);
        etcd->journal.capacity = quota_capacity(&etcd->quota, client);
        etcd->step_down = (struct step_down){0};
    }
    return result;
}

static enum journal_result campaign(struct etcd *etcd, struct etcd_meta *meta)
{
    struct etcd_client *client = &etcd->client;
    enum journal_result result = lease_take(&etcd->lease, client);
    if (result == JOURNAL_OK) {
        result = election_claim(client, &etcd->lease, etcd->address, json_array(), meta);
    }
    if (result == JOURNAL_FULL) {
        compactor_reclaim(&etcd->compactor, client);
    }
    return result;
}

static enum journal_result load(struct journal *journal, struct batch *records)
{
    struct etcd *etcd = etcd_of(journal);
    struct etcd_client *client = &etcd->client;
    bool named_another = journal->leader[0] != '\0';
    journal->leader[0] = '\0';
    journal->failing_over = false;
    snapshotter_clear(&etcd->snapshotter);

    struct etcd_meta meta;
    enum journal_result result = election_read_meta(client, &meta);
    if (result != JOURNAL_OK) {
        return result; /* We keep the lease, so we may go on leading when etcd is back. */
    }
    result = log_locate(client, &meta, &etcd->log);
    if (result == JOURNAL_OK && meta.term == 0 && clock_now_ms() >= etcd->abstain_until_ms) {
        result = campaign(etcd, &meta);
    }
    if (result == JOURNAL_STANDBY || (result == JOURNAL_OK && !leads(etcd, &meta))) {
        result = stand_by(etcd, &meta);
    } else if (result == JOURNAL_OK && named_another) {
        /* Reading takes a while, in which clients must not be sent to the last leader. */
        result = etcd_fail(client, JOURNAL_STANDBY, "taking over");
        journal->failing_over = true;
    } else if (result == JOURNAL_OK) {
        result = take_over(etcd, &meta, records);
    }
    if (result == JOURNAL_OK || result == JOURNAL_STANDBY) {
        atomic_store(&etcd->cluster.proven, true);
    } else if (!atomic_load(&client->stop)) {
        /*
         * Lets another store try. After an interrupt calls fail, so close_journal() does it
         * instead.
         */
        lease_release(&etcd->lease, client);
    }
    etcd->checked_ms = clock_now_ms();
    return result;
}

/*
 * Checks that we still lead, for replies that changed nothing. It only reads, so it works on a full
 * etcd.
 */
static enum journal_result confirm(struct etcd *etcd, struct etcd_meta *meta)
{
    struct etcd_client *client = &etcd->client;
    enum journal_result result = election_read_meta(client, meta);
    if (result == JOURNAL_OK && meta->term != etcd->log.term) {
        return election_fail_lost(client, meta);
    }
    struct log seen;
    if (result == JOURNAL_OK && (log_locate(client, meta, &seen) != JOURNAL_OK ||
                                 seen.head.chunks != etcd->log.head.chunks ||
                                 seen.head.checksum != etcd->log.head.checksum)) {
        return election_fail_changed(client);
    }
    return result;
}

static enum journal_result fail_full(struct etcd *etcd)
{
    etcd->journal.why = etcd->why_full;
    return JOURNAL_FULL;
}

static enum journal_result commit(struct journal *journal, const struct batch *changes)
{
    struct etcd *etcd = etcd_of(journal);
    if (changes->size == 0) {
        return confirm(etcd, &(struct etcd_meta){0});
    }
    if (etcd->full) {
        return fail_full(etcd);
    }
    enum journal_result result = log_append(&etcd->client, &etcd->log, changes);
    if (result == JOURNAL_OK) {
        snapshotter_add(&etcd->snapshotter, changes);
    }
    return result;
}

/* Tries to write again to a full journal. It returns JOURNAL_OK even if `full` stays set. */
static enum journal_result resume_writing(struct etcd *etcd)
{
    struct etcd_meta meta;
    enum journal_result result = confirm(etcd, &meta);
    if (result != JOURNAL_OK) {
        return result;
    }
    /*
     * The snapshotter has not run since the load, so only a delayed write can have moved the base.
     */
    struct log seen;
    log_locate(&etcd->client, &meta, &seen);
    return seen.base.chunks == etcd->log.base.chunks ? begin_writing(etcd, &meta)
                                                     : election_fail_changed(&etcd->client);
}

/* A removal is appended to the log like any change. Only the next snapshot frees its space. */
static enum journal_result purge(struct journal *journal, const struct batch *changes)
{
    struct etcd *etcd = etcd_of(journal);
    enum journal_result result = JOURNAL_OK;
    if (etcd->full) {
        compactor_reclaim_now(&etcd->compactor, &etcd->client);
        result = resume_writing(etcd);
    }
    return result == JOURNAL_OK ? commit(journal, changes) : result;
}

static enum journal_result resign(struct etcd *etcd, const struct etcd_meta *meta)
{
    uint32_t lease_ms = etcd->cluster.config.lease_ms;
    etcd->abstain_until_ms = clock_now_ms() + lease_ms;
    lease_release(&etcd->lease, &etcd->client);
    return etcd_fail(&etcd->client, JOURNAL_STANDBY,
                     "standing by: no client has reached this store for %s, while %s hears "
                     "them; check the network, and that --advertise is right",
                     DURATION(lease_ms), ESCAPED(meta->step_down_requester));
}

static enum journal_result check(struct etcd *etcd)
{
    struct etcd_client *client = &etcd->client;
    if (etcd->full) {
        compactor_reclaim(&etcd->compactor, client);
        return resume_writing(etcd);
    }
    struct etcd_meta meta;
    enum journal_result result = confirm(etcd, &meta);
    if (result != JOURNAL_OK) {
        return result;
    }
    etcd->journal.capacity = quota_capacity(&etcd->quota, client);
    return step_down_is_due(&etcd->step_down, client, &meta, etcd->journal.silent_ms)
               ? resign(etcd, &meta)
               : JOURNAL_OK;
}

static enum journal_result maintain(struct journal *journal)
{
    struct etcd *etcd = etcd_of(journal);
    uint32_t interval_ms =
        etcd->full ? FULL_CHECK_INTERVAL_MS : etcd->cluster.config.lease_ms / CHECKS_PER_LEASE;
    enum journal_result result = JOURNAL_OK;
    if (clock_now_ms() - etcd->checked_ms >= interval_ms) {
        result = check(etcd);
        etcd->checked_ms = clock_now_ms();
    }
    if (result != JOURNAL_OK) {
        return result;
    }
    return etcd->full ? fail_full(etcd)
                      : snapshotter_maintain(&etcd->snapshotter, &etcd->log, &journal->why);
}

static void interrupt(struct journal *journal)
{
    atomic_store(&etcd_of(journal)->client.stop, true);
}

static void close_journal(struct journal *journal)
{
    struct etcd *etcd = etcd_of(journal);
    atomic_store(&etcd->client.stop, false);
    lease_release(&etcd->lease, &etcd->client);
    snapshotter_close(&etcd->snapshotter);
    etcd_client_close(&etcd->client);
    free(etcd);
}

static bool can_read(const char *flag, const char *path, struct text *why)
{
    return path == NULL || access(path, R_OK) == 0 ||
           text_fail(why, "%s: cannot read %s: %s", flag, QUOTED(path), strerror(errno));
}

static bool check_files(const struct etcd_config *config, struct text *why)
{
    if (config->login_file != NULL) {
        json_t *login = login_read(config->login_file, why);
        if (login == NULL) {
            return false;
        }
        json_decref(login);
    }
    return can_read("--etcd-ca", config->ca_file, why) &&
           can_read("--etcd-cert", config->cert_file, why) &&
           can_read("--etcd-key", config->key_file, why);
}

struct journal *etcd_journal_new(const struct etcd_config *config, const char *address,
                                 struct text *why)
{
    static const struct journal_type TYPE = {.shared = true,
                                             .load = load,
                                             .commit = commit,
                                             .purge = purge,
                                             .maintain = maintain,
                                             .interrupt = interrupt,
                                             .close = close_journal};
    json_object_seed(0); /* Before threads race for it. */
    struct libcurl curl;
    if (!check_files(config, why) || !libcurl_load(&curl, why)) {
        return NULL;
    }
    struct etcd *etcd = calloc(1, sizeof *etcd);
    if (etcd == NULL) {
        text_fail(why, "out of memory");
        return NULL;
    }
    etcd->journal.type = &TYPE;
    snprintf(etcd->address, sizeof etcd->address, "%s", address);
    etcd->cluster.config = *config;
    etcd->cluster.curl = curl;
    etcd_client_open(&etcd->client, &etcd->cluster, &etcd->journal.why);
    snapshotter_open(&etcd->snapshotter, &etcd->cluster);
    return &etcd->journal;
}
