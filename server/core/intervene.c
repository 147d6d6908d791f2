/* Carries out an operator's interventions. */
#include "server/core/intervene.h"

#include "server/core/job.h"
#include "server/core/keys/key_wait.h"
#include "server/core/members/admission.h"
#include "server/core/members/verdict.h"

/* Returns a phrase such as "evicted by an operator (bad memory)". */
static struct phrase phrase_action(const char *action, const Wire__Intervene *intervene)
{
    return phrase_of(intervene->reason[0] != '\0' ? "%s by an operator (%s)" : "%s by an operator",
                     action, ESCAPED(intervene->reason));
}

#define ACTION(action, intervene) (phrase_action(action, intervene).chars)

static void hold(struct call *call, struct job *job, const Wire__Intervene *intervene)
{
    if (intervene->hold_ms == 0) {
        CALL_FAIL(call, INVALID, "a hold needs a length");
        return;
    }
    history_report(job, EVENT_HELD, false, NULL,
                   ACTION(PHRASE("held for %s", DURATION(intervene->hold_ms)), intervene));
    call_succeed(call);
    hold_set(job, intervene->hold_ms);
}

static void release(struct call *call, struct job *job, const Wire__Intervene *intervene)
{
    if (hold_left_ms(job) > 0) {
        history_report(job, EVENT_RELEASED, false, NULL, ACTION("released", intervene));
    }
    call_succeed(call);
    hold_set(job, 0);
}

static void abort_job(struct call *call, struct job *job, const Wire__Intervene *intervene)
{
    /* Between two generations, the verdict of the last one is still that of the job. */
    struct generation *running = job->restarting ? job->generation : job_running(job);
    if (running == NULL && job->rendezvous.wait_count == 0) {
        CALL_FAIL(call, CONFLICT, "job %s is not running; `storectl rm` deletes what is left of it",
                  QUOTED(job->name));
        return;
    }
    struct phrase why = phrase_action("stopped", intervene);
    call_succeed(call);
    hold_lapse(job);
    if (running != NULL) {
        generation_abort(running, -1, why.chars);
    } else {
        history_report(job, EVENT_FAILED, false, NULL,
                       PHRASE("the job was aborted: %s", why.chars));
        job_start_afresh(job);
    }
    rendezvous_refuse_all(
        job, outcome_failure(WIRE__CODE__ABORTED, NULL, "the job was aborted: %s", why.chars));
}

struct eviction {
    const struct session *asker;
    const Wire__Intervene *intervene;
    /* The generation that `named` refers to. Evicting can end it, and form the next. */
    uint64_t generation;
    struct ranks named;
    struct ranks evicted;
    size_t count;
};

static bool is_targeted(const struct eviction *eviction, const struct session *session)
{
    const struct participant *participant = session->participant;
    if (session->job != eviction->asker->job || session == eviction->asker || participant == NULL) {
        return false;
    }
    if (eviction->intervene->host[0] != '\0') {
        return strcmp(participant->host, eviction->intervene->host) == 0;
    }
    if (participant->state == PARTICIPANT_MEMBER &&
        session->job->generation->id == eviction->generation) {
        RANKS_EACH (each, &eviction->named) {
            if (each.rank - participant->first < participant->count) {
                return true;
            }
        }
    }
    return false;
}

/* An eviction counts as a preemption: it is not the job's fault, and uses up no restart. */
static void evict_session(struct eviction *eviction, struct session *session)
{
    struct participant *participant = session->participant;
    struct phrase cause = phrase_action("got evicted", eviction->intervene);
    if (eviction->count++ == 0) {
        history_report(session->job, EVENT_EVICTED, false, participant->host,
                       PHRASE("%s %s", ESCAPED(participant->host), cause.chars));
    }
    admission_bar(session->job, participant);
    if (participant->state == PARTICIPANT_MEMBER) {
        /*
         * A launcher that is out of touch does not learn of its eviction, so it cannot be a
         * witness.
         */
        participant->given_up = participant->settings.launcher && session_is_silent(session);
        session->job->generation->given_up += participant->given_up ? 1 : 0;
        ranks_add_range(&eviction->evicted, participant->first, participant->count);
        Wire__Leave leave = WIRE__LEAVE__INIT;
        leave.kind = WIRE__LEAVE__KIND__PREEMPTED;
        leave.all = true;
        leave.cause = cause.chars;
        generation_leave(participant, &(struct ranks){0}, &leave);
    }
    session_expel(session, cause.chars,
                  outcome_failure(WIRE__CODE__STALE, NULL, "this client %s; it is out of job %s",
                                  cause.chars, QUOTED(session->job->name)));
}

static void evict(struct call *call, struct job *job, const Wire__Intervene *intervene)
{
    enum {
        MOST_NAMED = 64
    };
    const struct generation *running = job_running(job);
    struct eviction eviction = {.asker = call_session(call),
                                .intervene = intervene,
                                .generation = running != NULL ? running->id : 0};
    if (!ranks_from_wire(intervene->ranks, INT32_MAX, &eviction.named) ||
        eviction.named.count > MOST_NAMED) {
        CALL_FAIL(call, INVALID, "name a host, or at most %d ranks", MOST_NAMED);
        return;
    }
    /* Spares are evicted first, or they could take the places of the evicted members. */
    for (int waiting = 1; waiting >= 0; waiting--) {
        LIST_EACH (struct session, session, &job->core->sessions, in_core) {
            if (is_targeted(&eviction, session) &&
                (session->participant->state == PARTICIPANT_WAITING) == (waiting == 1)) {
                evict_session(&eviction, session);
            }
        }
    }
    if (eviction.count == 0) {
        CALL_FAIL(call, NOT_FOUND, "job %s has no member %s; `storectl members` lists them",
                  QUOTED(job->name),
                  intervene->host[0] != '\0' ? PHRASE("on host %s", QUOTED(intervene->host))
                                             : PHRASE("with %s", RANKS(&eviction.named)));
        return;
    }
    ranks_sort(&eviction.evicted);
    Wire__Ranks ranks = wire_ranks(&eviction.evicted);
    call_settle(call, OUTCOME(.ranks = &ranks));
    ranks_free(&eviction.evicted);
}

/* Empties the job. The job itself is freed when the caller's own session ends. */
static void remove_job(struct call *call, struct job *job, const Wire__Intervene *intervene)
{
    const struct session *asker = call_session(call);
    if (asker->participant != NULL) {
        CALL_FAIL(call, CONFLICT, "a member cannot remove its own job; ask the store directly");
        return;
    }
    if (job->sessions > 1 && !intervene->force) {
        CALL_FAIL(call, CONFLICT,
                  "job %s still has %zu client%s; `storectl abort` it first, or pass --force",
                  QUOTED(job->name), job->sessions - 1, PLURAL(job->sessions - 1));
        return;
    }
    struct phrase action = phrase_action("removed", intervene);
    core_report(job->core, false, "job %s is %s", QUOTED(job->name), action.chars);
    struct outcome *removed = outcome_failure(WIRE__CODE__ABORTED, NULL, "job %s was %s",
                                              QUOTED(job->name), action.chars);
    rendezvous_refuse_all(job, outcome_share(removed));
    LIST_EACH (struct session, session, &job->core->sessions, in_core) {
        if (session->job == job && session != asker) {
            session_expel(session, "lost their job", outcome_share(removed));
        }
    }
    key_waits_fail(&job->keys, removed, false);
    outcome_drop(removed);
    hold_set(job, 0);
    job_empty(job);
    job_start_afresh(job);
    job->core->writeback.purging = true;
    call_succeed(call);
}

void intervene_handle(struct call *call, const Wire__Request *request)
{
    static void (*const ACTIONS[])(struct call *, struct job *, const Wire__Intervene *) = {
        [WIRE__INTERVENE__KIND__HOLD] = hold,         [WIRE__INTERVENE__KIND__RELEASE] = release,
        [WIRE__INTERVENE__KIND__ABORT] = abort_job,   [WIRE__INTERVENE__KIND__EVICT] = evict,
        [WIRE__INTERVENE__KIND__REMOVE] = remove_job,
    };
    struct job *job = call_session(call)->job;
    if ((size_t)request->intervene->kind >= LENGTH(ACTIONS)) {
        CALL_FAIL(call, UNSUPPORTED, "this store (musterd %s) cannot do that to a job; upgrade it",
                  MUSTER_VERSION);
    } else if (job->sessions == 1 && job->rendezvous.wait_count == 0 && job_is_empty(job)) {
        call_settle(call, job_unknown(job->name)); /* Only this request's session made it exist. */
    } else {
        ACTIONS[request->intervene->kind](call, job, request->intervene);
    }
}
