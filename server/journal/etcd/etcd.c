#include "server/journal/etcd/etcd.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "server/journal/etcd/login.h"
#include "server/journal/etcd/mirror.h"
#include "server/journal/etcd/plea.h"
#include "server/journal/etcd/quota.h"

enum {
    CHECKS_PER_LEASE = 5, /* So that even an idle leader soon learns that it is none. */
    ROOM_INTERVAL_MS = 1000,
};

struct etcd {
    struct journal journal;
    char address[JOURNAL_LEADER_SIZE];
    struct cluster cluster;
    struct gateway gateway;
    struct lease lease;
    struct log log;
    struct mirror mirror;
    struct compactor compactor;
    struct quota quota;
    struct pleas pleas;
    uint64_t abstain_until_ms; /* After stepping down. */

    bool full; /* No clean term could begin, so there is only reading. */
    struct text why_full;
    uint64_t checked_ms;
};

static struct etcd *etcd_of(struct journal *journal)
{
    return OWNER(journal, struct etcd, journal);
}

static bool leads(const struct etcd *etcd, const struct survey *survey)
{
    return survey->lease != 0 && survey->lease == etcd->lease.id;
}

static enum journal_result stand_by(struct etcd *etcd, const struct survey *survey)
{
    bool elsewhere = strcmp(survey->leader, etcd->address) != 0;
    snprintf(etcd->journal.leader, sizeof etcd->journal.leader, "%s",
             elsewhere ? survey->leader : "");
    lease_release(&etcd->lease, &etcd->gateway);
    if (elsewhere && survey->term != 0) {
        pleas_make(&etcd->pleas, &etcd->gateway, survey, etcd->address, etcd->journal.silent_ms);
    }
    /* Only clients care, so an idle standby spares etcd the question. */
    etcd->journal.failing_over = survey->lease != 0 &&
                                 etcd->journal.silent_ms < etcd->cluster.config.lease_ms &&
                                 lease_is_overdue(&etcd->gateway, survey->lease);
    return elsewhere ? election_fail_lost(&etcd->gateway, survey)
                     : gateway_fail(&etcd->gateway, JOURNAL_STANDBY,
                                    "standing by: an earlier store at %s still holds the lease; if "
                                    "this lasts, give each store an --advertise of its own",
                                    etcd->address);
}

/* Begins the term in which we write. An etcd that is full leaves us the old one, to read in. */
static enum journal_result begin_writing(struct etcd *etcd, struct survey *survey)
{
    struct gateway *gateway = &etcd->gateway;
    enum journal_result result = election_claim(gateway, &etcd->lease, etcd->address,
                                                log_sweep(gateway, survey, &etcd->log), survey);
    etcd->log.term = survey->term;
    etcd->full = result == JOURNAL_FULL;
    etcd->why_full = etcd->journal.why;
    if (!etcd->full) {
        return result;
    }
    if (!leads(etcd, survey)) {
        return election_fail_lost(gateway, survey);
    }
    /* Alone, the deletions pass. Half a snapshot may be just what has filled etcd. */
    election_try(gateway, log_sweep(gateway, survey, &etcd->log), survey);
    return JOURNAL_OK;
}

/* Writes nothing but the leader's key until the journal has proved sound. */
static enum journal_result take_over(struct etcd *etcd, struct survey *survey,
                                     struct batch *records)
{
    struct gateway *gateway = &etcd->gateway;
    struct batch changes = {0};
    enum journal_result result = log_read(gateway, survey, &etcd->log, &changes);
    if (result == JOURNAL_OK && !batch_fold(&changes, records)) {
        result = records->incomplete ? gateway_no_memory(gateway)
                                     : log_fail_damaged(gateway, "a batch cannot be read");
    }
    size_t stored_bytes = changes.size;
    batch_free(&changes);
    if (result == JOURNAL_REFUSED) {
        /* A successor's snapshot, or a straggler of ours, looks like damage too. */
        struct text why = etcd->journal.why;
        struct survey after;
        bool undisturbed = election_survey(gateway, &after) == JOURNAL_OK &&
                           after.term == survey->term && !election_moved(survey, &after);
        etcd->journal.why = why;
        return undisturbed ? result : election_fail_disturbed(gateway);
    }
    if (result == JOURNAL_OK) {
        result = begin_writing(etcd, survey);
    }
    if (result == JOURNAL_OK) {
        mirror_fill(&etcd->mirror, &etcd->log, records, stored_bytes);
        etcd->journal.capacity = quota_capacity(&etcd->quota, gateway);
        etcd->pleas = (struct pleas){0};
    }
    return result;
}

static enum journal_result campaign(struct etcd *etcd, struct survey *survey)
{
    struct gateway *gateway = &etcd->gateway;
    enum journal_result result = lease_take(&etcd->lease, gateway);
    if (result == JOURNAL_OK) {
        result = election_claim(gateway, &etcd->lease, etcd->address, json_array(), survey);
    }
    if (result == JOURNAL_FULL) {
        compactor_reclaim(&etcd->compactor, gateway);
    }
    return result;
}

static enum journal_result load(struct journal *journal, struct batch *records)
{
    struct etcd *etcd = etcd_of(journal);
    struct gateway *gateway = &etcd->gateway;
    bool named_another = journal->leader[0] != '\0';
    journal->leader[0] = '\0';
    journal->failing_over = false;
    mirror_clear(&etcd->mirror);

    struct survey survey;
    enum journal_result result = election_survey(gateway, &survey);
    if (result != JOURNAL_OK) {
        return result; /* We keep the lease, and may so lead on when etcd is back. */
    }
    result = log_locate(gateway, &survey, &etcd->log);
    if (result == JOURNAL_OK && survey.term == 0 && clock_now_ms() >= etcd->abstain_until_ms) {
        result = campaign(etcd, &survey);
    }
    if (result == JOURNAL_STANDBY || (result == JOURNAL_OK && !leads(etcd, &survey))) {
        result = stand_by(etcd, &survey);
    } else if (result == JOURNAL_OK && named_another) {
        /* Reading takes a while, in which clients must not be sent to the last leader. */
        result = gateway_fail(gateway, JOURNAL_STANDBY, "taking over");
        journal->failing_over = true;
    } else if (result == JOURNAL_OK) {
        result = take_over(etcd, &survey, records);
    }
    if (result == JOURNAL_OK || result == JOURNAL_STANDBY) {
        atomic_store(&etcd->cluster.proven, true);
    } else if (!atomic_load(&gateway->stop)) {
        /* Another store may do better. After an interrupt, only closing can reach etcd. */
        lease_release(&etcd->lease, gateway);
    }
    etcd->checked_ms = clock_now_ms();
    return result;
}

/* The fence for replies that changed nothing. Unlike a transaction, it works on a full etcd. */
static enum journal_result confirm(struct etcd *etcd, struct survey *survey)
{
    struct gateway *gateway = &etcd->gateway;
    enum journal_result result = election_survey(gateway, survey);
    if (result == JOURNAL_OK && survey->term != etcd->log.term) {
        return election_fail_lost(gateway, survey);
    }
    struct log seen;
    if (result == JOURNAL_OK && (log_locate(gateway, survey, &seen) != JOURNAL_OK ||
                                 seen.head.chunks != etcd->log.head.chunks ||
                                 seen.head.checksum != etcd->log.head.checksum)) {
        return election_fail_disturbed(gateway);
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
        return confirm(etcd, &(struct survey){0});
    }
    if (etcd->full) {
        return fail_full(etcd);
    }
    enum journal_result result = log_append(&etcd->gateway, &etcd->log, changes);
    if (result == JOURNAL_OK) {
        mirror_add(&etcd->mirror, changes);
    }
    return result;
}

/* For a journal that is full. It stays so, with JOURNAL_OK, unless etcd has room by now. */
static enum journal_result resume_writing(struct etcd *etcd)
{
    struct survey survey;
    enum journal_result result = confirm(etcd, &survey);
    if (result != JOURNAL_OK) {
        return result;
    }
    /* The mirror's thread has not run since the load, so only a straggler moves the base. */
    struct log seen;
    log_locate(&etcd->gateway, &survey, &seen);
    return seen.base.chunks == etcd->log.base.chunks ? begin_writing(etcd, &survey)
                                                     : election_fail_disturbed(&etcd->gateway);
}

/* A removal too is added to the log. It is the snapshot after it that makes room. */
static enum journal_result purge(struct journal *journal, const struct batch *changes)
{
    struct etcd *etcd = etcd_of(journal);
    enum journal_result result = JOURNAL_OK;
    if (etcd->full) {
        compactor_scrape(&etcd->compactor, &etcd->gateway);
        result = resume_writing(etcd);
    }
    return result == JOURNAL_OK ? commit(journal, changes) : result;
}

static enum journal_result step_down(struct etcd *etcd, const struct survey *survey)
{
    uint32_t lease_ms = etcd->cluster.config.lease_ms;
    etcd->abstain_until_ms = clock_now_ms() + lease_ms;
    lease_release(&etcd->lease, &etcd->gateway);
    return gateway_fail(&etcd->gateway, JOURNAL_STANDBY,
                        "standing by: no client has reached this store for %s, while %s hears "
                        "them; check the network, and that --advertise is right",
                        DURATION(lease_ms), ESCAPED(survey->pleader));
}

static enum journal_result check(struct etcd *etcd)
{
    struct gateway *gateway = &etcd->gateway;
    if (etcd->full) {
        compactor_reclaim(&etcd->compactor, gateway);
        return resume_writing(etcd);
    }
    struct survey survey;
    enum journal_result result = confirm(etcd, &survey);
    if (result != JOURNAL_OK) {
        return result;
    }
    etcd->journal.capacity = quota_capacity(&etcd->quota, gateway);
    return pleas_prevail(&etcd->pleas, gateway, &survey, etcd->journal.silent_ms)
               ? step_down(etcd, &survey)
               : JOURNAL_OK;
}

static enum journal_result tend(struct journal *journal)
{
    struct etcd *etcd = etcd_of(journal);
    uint32_t interval_ms =
        etcd->full ? ROOM_INTERVAL_MS : etcd->cluster.config.lease_ms / CHECKS_PER_LEASE;
    enum journal_result result = JOURNAL_OK;
    if (clock_now_ms() - etcd->checked_ms >= interval_ms) {
        result = check(etcd);
        etcd->checked_ms = clock_now_ms();
    }
    if (result != JOURNAL_OK) {
        return result;
    }
    return etcd->full ? fail_full(etcd) : mirror_tend(&etcd->mirror, &etcd->log, &journal->why);
}

static void interrupt(struct journal *journal)
{
    atomic_store(&etcd_of(journal)->gateway.stop, true);
}

static void close_journal(struct journal *journal)
{
    struct etcd *etcd = etcd_of(journal);
    atomic_store(&etcd->gateway.stop, false);
    lease_release(&etcd->lease, &etcd->gateway);
    mirror_close(&etcd->mirror);
    gateway_close(&etcd->gateway);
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
                                             .tend = tend,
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
    gateway_open(&etcd->gateway, &etcd->cluster, &etcd->journal.why);
    mirror_open(&etcd->mirror, &etcd->cluster);
    return &etcd->journal;
}
