/* Opens, connects and ends sessions, and times their leases. */
#include "server/core/session.h"

#include <assert.h>

#include "server/core/job.h"

enum {
    SHORTEST_LEASE_MS = 100,
    /*
     * An estimate of what a session takes elsewhere: its connection, and its place on a wait list.
     */
    CONNECTION_BYTES = 1536
};

/* Also links the session and `peer`, which is NULL unless `next` is SESSION_CONNECTED. */
static void set_state(struct session *session, enum session_state next, struct peer *peer)
{
    static const bool ALLOWED[SESSION_STATES][SESSION_STATES] = {
        [SESSION_DISCONNECTED] = {[SESSION_CONNECTED] = true, [SESSION_ENDED] = true},
        [SESSION_CONNECTED] = {[SESSION_DISCONNECTED] = true},
    };
    assert(ALLOWED[session->state][next]);
    assert((peer != NULL) == (next == SESSION_CONNECTED));
    if (session->peer != NULL) {
        assert(session->peer->session == session);
        session->budget->connections--;
        session->core->connections--;
        session->peer->session = NULL;
    }
    if (peer != NULL) {
        assert(peer->session == NULL);
        session->budget->connections++;
        session->core->connections++;
        peer->session = session;
    }
    session->peer = peer;
    session->state = next;
}

static void disconnect(struct session *session)
{
    session->heard_ms = session->core->now_ms - session_silent_ms(session);
    set_state(session, SESSION_DISCONNECTED, NULL);
    LIST_EACH (struct call, call, &session->calls, in_session) {
        if (call->state == CALL_PARKED) {
            call->wait_type->interrupt(call, CALL_DISCONNECTED);
        } else if (call->kept) {
            list_remove(&call->in_line);
        } else {
            call_free(call);
        }
    }
}

void session_note(const struct session *session, enum event_kind kind, const char *what)
{
    if (session_is_member(session) && session->lease_ms > 0) {
        history_note_ranks(session->job, kind, session->participant, NULL, what);
    }
}

void session_detach(struct session *session)
{
    disconnect(session);
    session_note(session, EVENT_DISCONNECTED, "lost the connection to the store");
    if (session->lease_ms == 0) {
        session_end(session, "disconnected");
    }
}

void session_end(struct session *session, const char *cause)
{
    struct core *core = session->core;
    struct peer *peer = session->peer;
    if (peer != NULL) {
        disconnect(session);
        peer_dismiss(core, peer, NULL);
    }
    set_state(session, SESSION_ENDED, NULL);
    LIST_EACH (struct call, call, &session->calls, in_session) {
        if (call->state == CALL_PARKED) {
            call->wait_type->interrupt(call, CALL_ORPHANED);
        } else {
            call_free(call);
        }
    }
    if (session->participant != NULL) {
        generation_abandon(session->participant, cause);
        rendezvous_review(session->job);
    }
    assert(session->call_count == 0 && session->participant == NULL);
    read_leases_on_session_end(session);
    if (session->lease_ms > 0) {
        table_remove(&core->sessions_by_id, &session->by_id);
    }
    record_drop(&core->writeback, &session->record);
    session->budget->sessions--;
    charge_clear(&session->charge);
    budget_review(session->budget);
    if (session->job != NULL) {
        job_release(session->job);
    }
    timer_cancel(&core->timers, &session->lease);
    list_remove(&session->in_core);
    outcome_drop(session->notice);
    free(session);
}

void session_expel(struct session *session, const char *cause, struct outcome *last_reply)
{
    struct peer *peer = session->peer;
    if (peer != NULL) {
        disconnect(session);
        peer_refuse(session->core, peer, last_reply);
    } else {
        outcome_drop(last_reply);
    }
    session_end(session, cause);
}

/* While the journal is full, a loss could not be recorded. */
static bool must_stay(const struct session *session)
{
    return session->core->writeback.frozen && session->participant != NULL;
}

void session_goodbye(struct session *session)
{
    if (must_stay(session)) {
        peer_dismiss(session->core, session->peer, NULL);
    } else {
        session_end(session, "disconnected without leaving");
    }
}

/*
 * Ends the session if its lease has run out. Requests only note the time and leave the timer alone,
 * which keeps them cheap, so this may have to set it again.
 */
static void on_lease(struct timer *timer)
{
    struct session *session = OWNER(timer, struct session, lease);
    struct core *core = session->core;
    if (hold_suspends(session->job, session->lease_ms)) {
        return;
    }
    uint64_t silent_ms = must_stay(session) ? 0 : session_silent_ms(session);
    uint64_t ends_ms = core->now_ms - silent_ms + session->lease_ms;
    if (session->peer == NULL) {
        uint64_t latest_ms = ends_ms + core->config.limits.handshake_ms;
        ends_ms = MAX(ends_ms, MIN(core->backlog_until_ms, latest_ms));
    }
    if (ends_ms <= core->now_ms && liveness_extends_lease(session)) {
        ends_ms = core->now_ms + session->lease_ms;
    }
    if (ends_ms > core->now_ms) {
        timer_set(&core->timers, timer, ends_ms);
        return;
    }
    session_end(session, PHRASE("%s for the whole lease of %s",
                                session->peer != NULL ? "stayed silent" : "stayed disconnected",
                                DURATION(session->lease_ms)));
}

static void set_budget(struct session *session, struct budget *budget)
{
    session->budget = budget;
    budget->sessions++;
    charge_set(&session->charge, budget->memory, sizeof *session + CONNECTION_BYTES);
}

struct session *session_new(struct core *core, const char *job)
{
    struct session *session = malloc(sizeof *session);
    if (session == NULL) {
        return NULL;
    }
    *session =
        (struct session){.core = core, .outbox = &core->jobless, .lease = {.fire = on_lease}};
    if (job[0] != '\0') {
        session->job = job_acquire(core, job);
        if (session->job == NULL) {
            free(session);
            return NULL;
        }
        session->outbox = &session->job->outbox;
        session->record = RECORD(SESSION, &session->job->record);
    }
    set_budget(session, session->job != NULL ? &session->job->budget : &core->jobless_budget);
    list_init(&session->calls);
    list_init(&session->in_holders);
    list_append(&core->sessions, &session->in_core);
    return session;
}

struct session *session_open(struct core *core, const char *job, ProtobufCBinaryData id,
                             uint32_t lease_ms)
{
    struct session *session = session_new(core, job);
    if (session != NULL) {
        memcpy(session->id, id.data, SESSION_ID_SIZE);
        table_add(&core->sessions_by_id, &session->by_id, session->id, SESSION_ID_SIZE);
        session->lease_ms = MAX(lease_ms, SHORTEST_LEASE_MS);
    }
    return session;
}

struct session *session_find(struct core *core, ProtobufCBinaryData id)
{
    return TABLE_FIND(&core->sessions_by_id, id.data, id.len, struct session, by_id);
}

struct session *session_restore(struct job *job, ProtobufCBinaryData id, uint32_t lease_ms)
{
    struct core *core = job->core;
    struct session *session = session_open(core, job->name, id, lease_ms);
    if (session != NULL) {
        session->heard_ms = core->now_ms;
        timer_set(&core->timers, &session->lease,
                  core->now_ms + session->lease_ms + RESTART_GRACE_MS);
    }
    return session;
}

/* A new session, or one from the journal, moves to the observers' budget if its client is one. */
static void settle_budget(struct session *session, const struct peer *peer)
{
    bool moves =
        peer->watched_job != NULL && !session->budget->of_observers && session->call_count == 0;
    struct budget *budget = moves ? budget_of_observers(session->core, peer->watched_job) : NULL;
    if (budget != NULL) {
        session->budget->sessions--;
        set_budget(session, budget);
    }
}

void session_attach(struct session *session, struct peer *peer)
{
    settle_budget(session, peer);
    set_state(session, SESSION_CONNECTED, peer);
    session_hear(session);
}

void session_hear(struct session *session)
{
    liveness_on_heard(session);
    session->heard_ms = session->core->now_ms;
}

bool session_push(struct session *session, struct outcome *message)
{
    struct call *call =
        session->peer != NULL && message != NULL ? call_new(session, 0, false) : NULL;
    if (call != NULL) {
        call_answer(call, message);
    }
    return call != NULL;
}

/* Queues the errors about a loss or an abort again, so that the client gets the notice first. */
static void put_failures_last(struct session *session)
{
    LIST_EACH (struct call, call, &session->calls, in_session) {
        Wire__Code code = call->outcome != NULL ? call->outcome->code : WIRE__CODE__OK;
        if ((code == WIRE__CODE__PEER_LOST || code == WIRE__CODE__ABORTED) &&
            !list_empty(&call->in_line)) {
            list_remove(&call->in_line);
            call_send(call);
        }
    }
}

void session_notify(struct session *session, struct outcome *news)
{
    if (news != session->notice) {
        session_touch(session);
    }
    LIST_EACH (struct call, unsent, &session->calls, in_session) {
        if (unsent->key.id == 0 && unsent->outcome == session->notice) {
            call_free(unsent);
        }
    }
    outcome_share(news);
    outcome_drop(session->notice);
    session->notice = news;
    if (session_push(session, news)) {
        put_failures_last(session);
    }
}
