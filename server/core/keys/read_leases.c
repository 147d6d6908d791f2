/* Grants, recalls and expires read leases. */
#include "server/core/keys/read_leases.h"

#include "proto/operation.h"
#include "server/core/job.h"

enum {
    /*
     * How long the store counts a lease as out. This allows for a gateway's clock running slower.
     */
    OUTSTANDING_MS = READ_LEASE_MS + READ_LEASE_MS / 10,
    /*
     * A recall can delay the answer to a heartbeat, so sessions with shorter leases get no read
     * lease.
     */
    SHORTEST_SESSION_LEASE_MS = 4 * READ_LEASE_MS,
    /* After a recall, no lease is granted for this many times as long as it took. */
    BACKOFF_FACTOR = 50,
    LONGEST_BACKOFF_MS = 10 * 1000,
    LARGEST_VALUE = 1024 * 1024,
};

static void end_leases(struct job *job)
{
    struct read_leases *leases = &job->read_leases;
    LIST_EACH (struct session, holder, &leases->holders, in_holders) {
        list_remove(&holder->in_holders);
    }
    leases->has_unknown_holders = leases->is_newly_granted = false;
    timer_cancel(&job->core->timers, &leases->expiry);
    if (outbox_is_paused(&job->outbox)) {
        uint64_t took_ms = job->core->now_ms - leases->recalled_ms + 1;
        leases->backoff_until_ms =
            job->core->now_ms + MIN(took_ms * BACKOFF_FACTOR, LONGEST_BACKOFF_MS);
        outbox_resume(job->core, &job->outbox);
        job_touch(job);
    }
}

static void on_expiry(struct timer *timer)
{
    struct job *job = OWNER(timer, struct job, read_leases.expiry);
    if (job->read_leases.is_newly_granted) {
        job->read_leases.is_newly_granted = false;
        core_set_timer(job->core, timer, OUTSTANDING_MS);
    } else {
        end_leases(job);
    }
}

/*
 * Starts the expiry timer in the next turn, because a request can have arrived after this turn's
 * time was read.
 */
static void note_grant(struct job *job)
{
    if (!job->read_leases.is_newly_granted) {
        job->read_leases.is_newly_granted = true;
        core_set_timer(job->core, &job->read_leases.expiry, 1);
    }
}

void read_leases_init(struct read_leases *leases)
{
    *leases = (struct read_leases){.epoch = 1, .expiry = {.fire = on_expiry}};
    list_init(&leases->holders);
}

static bool may_lease(const struct session *session, const struct entry *entry)
{
    const struct job *job = session->job;
    return entry->is_written_once && entry->size <= LARGEST_VALUE && entry->space != &job->keys &&
           session->participant != NULL && session->participant->settings.launcher &&
           session->lease_ms >= SHORTEST_SESSION_LEASE_MS && !outbox_is_paused(&job->outbox) &&
           job->core->now_ms >= job->read_leases.backoff_until_ms;
}

bool read_leases_answer(struct call *call, struct entry *entry)
{
    struct session *session = call_session(call);
    struct read_leases *leases = &session->job->read_leases;
    struct outcome *answer =
        may_lease(session, entry) ? entry_leased_answer(entry, leases->epoch) : NULL;
    if (answer == NULL) {
        return false;
    }
    if (list_empty(&session->in_holders)) {
        list_append(&leases->holders, &session->in_holders);
    }
    note_grant(session->job);
    call_answer(call, answer);
    return true;
}

void read_leases_recall(const struct entry *entry)
{
    struct job *job = entry->space->job;
    struct read_leases *leases = &job->read_leases;
    if (entry->leased_in != leases->epoch) {
        return;
    }
    leases->epoch++;
    if (!timer_is_set(&leases->expiry)) {
        return;
    }
    struct outcome *recall = OUTCOME(.recall_epoch = leases->epoch);
    LIST_EACH (struct session, holder, &leases->holders, in_holders) {
        session_push(holder, recall);
    }
    outcome_drop(recall);
    leases->recalled_ms = job->core->now_ms;
    outbox_pause(&job->outbox);
    job_touch(job);
}

void read_leases_on_returned(struct session *session, uint64_t epoch)
{
    struct job *job = session->job;
    if (job == NULL || epoch != job->read_leases.epoch || !outbox_is_paused(&job->outbox)) {
        return;
    }
    list_remove(&session->in_holders);
    if (list_empty(&job->read_leases.holders) && !job->read_leases.has_unknown_holders) {
        end_leases(job);
    }
}

void read_leases_on_session_end(struct session *session)
{
    if (!list_empty(&session->in_holders)) {
        list_remove(&session->in_holders);
        session->job->read_leases.has_unknown_holders = true;
    }
}

void read_leases_on_load(struct job *job, bool was_recalling)
{
    struct generation *generation = job_running(job);
    if (was_recalling) {
        job->read_leases.recalled_ms = job->core->now_ms;
        outbox_pause(&job->outbox);
    } else if (generation != NULL && generation->settings.launcher) {
        LIST_EACH (struct entry, entry, &generation->keys.entries, in_space) {
            entry->leased_in = entry_exists(entry) ? job->read_leases.epoch : 0;
        }
    } else {
        return;
    }
    job->read_leases.has_unknown_holders = true;
    note_grant(job);
}
