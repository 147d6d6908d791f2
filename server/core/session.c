#include "server/core/session.h"

#include "server/core/job.h"

enum {
    DEFAULT_LEASE_MS = 10 * 1000,
    SHORTEST_LEASE_MS = 100,
    /* For a client to give up on a store that has gone silent, and to find its successor. */
    RETURN_MS = 10 * 1000
};

enum {
    /* A session's part of the store outside the core: its connection, and its claim in a lobby. */
    CONNECTION_BYTES = 1536
};

#define REFUSE(core, peer, code, ...)                                                              \
    refuse(core, peer, outcome_failure(WIRE__CODE__##code, NULL, __VA_ARGS__))

static void queue_dismissal(struct core *core, struct peer *peer, struct outcome *farewell)
{
    peer->dismissed = true;
    peer->farewell = farewell != NULL ? blob_share(farewell->body) : NULL;
    /* Those that wait for no commit go first. */
    list_append(peer->ticket != 0 ? &core->dismissed : core->dismissed.next, &peer->in_dismissed);
    outcome_drop(farewell);
}

/* A refusal that rests on the store's state, which a deposed leader must keep to itself. */
static void refuse(struct core *core, struct peer *peer, struct outcome *farewell)
{
    peer->ticket = ledger_ticket(&core->ledger);
    queue_dismissal(core, peer, farewell);
}

void peer_dismiss(struct core *core, struct peer *peer, struct outcome *farewell)
{
    if (peer->dismissed) {
        outcome_drop(farewell);
        return;
    }
    if (peer->session != NULL) {
        session_detach(peer->session);
    }
    queue_dismissal(core, peer, farewell);
}

static void unplug(struct session *session)
{
    session->budget->connections--;
    session->core->connections--;
    session->peer->session = NULL;
    session->peer = NULL;
    LIST_EACH (struct call, call, &session->calls, in_session) {
        if (call->wait_type != NULL) {
            call->wait_type->interrupt(call, CALL_DISCONNECTED);
        } else if (call->kept) {
            list_remove(&call->in_line);
        } else {
            call_free(call);
        }
    }
}

static void note_connection(const struct session *session, enum event_kind kind, const char *what)
{
    if (session->claim != NULL && session->claim->call == NULL && session->lease_ms > 0) {
        history_note_ranks(session->job, kind, session->claim, NULL, what);
    }
}

void session_detach(struct session *session)
{
    unplug(session);
    note_connection(session, EVENT_DISCONNECTED, "lost the connection to the store");
    if (session->lease_ms == 0) {
        session_end(session, "disconnected");
    }
}

void session_end(struct session *session, const char *cause)
{
    struct core *core = session->core;
    struct peer *peer = session->peer;
    if (peer != NULL) {
        unplug(session);
        queue_dismissal(core, peer, NULL);
    }
    LIST_EACH (struct call, call, &session->calls, in_session) {
        if (call->wait_type != NULL) {
            call->wait_type->interrupt(call, CALL_ORPHANED);
        } else {
            call_free(call);
        }
    }
    if (session->claim != NULL) {
        generation_abandon(session->claim, cause);
        lobby_review(session->job);
    }
    if (session->lease_ms > 0) {
        table_remove(&core->sessions_by_id, &session->by_id);
    }
    record_drop(&core->ledger, &session->record);
    session->budget->sessions--;
    charge_clear(&session->charge);
    budget_review(session->budget);
    if (session->job != NULL) {
        job_release(session->job);
    }
    timer_cancel(&core->timers, &session->lease);
    list_remove(&session->in_core);
    outcome_drop(session->news);
    free(session);
}

void session_expel(struct session *session, const char *cause, struct outcome *farewell)
{
    struct peer *peer = session->peer;
    if (peer != NULL) {
        unplug(session);
        refuse(session->core, peer, farewell);
    } else {
        outcome_drop(farewell);
    }
    session_end(session, cause);
}

/* While the journal is full, a loss could not be recorded. */
static bool must_stay(const struct session *session)
{
    return session->core->ledger.frozen && session->claim != NULL;
}

void session_goodbye(struct session *session)
{
    if (must_stay(session)) {
        peer_dismiss(session->core, session->peer, NULL);
    } else {
        session_end(session, "disconnected without leaving");
    }
}

/* Requests only note the time, so that a busy session costs the timers nothing. */
static void on_lease(struct timer *timer)
{
    struct session *session = OWNER(timer, struct session, lease);
    struct core *core = session->core;
    if (hold_suspends(session->job, session->lease_ms)) {
        return;
    }
    uint64_t ends_ms = (must_stay(session) ? core->now_ms : session->heard_ms) + session->lease_ms;
    if (session->peer == NULL) {
        uint64_t latest_ms = ends_ms + core->config.limits.handshake_ms;
        ends_ms = MAX(ends_ms, MIN(core->crowded_until_ms, latest_ms));
    }
    if (ends_ms > core->now_ms) {
        timer_set(&core->timers, timer, ends_ms);
        return;
    }
    session_end(session, PHRASE("%s for the whole lease of %s",
                                session->peer != NULL ? "stayed silent" : "stayed disconnected",
                                DURATION(session->lease_ms)));
}

static void enrol(struct session *session, struct budget *budget)
{
    session->budget = budget;
    budget->sessions++;
    charge_set(&session->charge, budget->memory, sizeof *session + CONNECTION_BYTES);
}

/* NULL without memory. `job` may be empty. */
static struct session *session_new(struct core *core, const char *job)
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
    enrol(session, session->job != NULL ? &session->job->budget : &core->jobless_budget);
    list_init(&session->calls);
    list_append(&core->sessions, &session->in_core);
    return session;
}

/* One that can be resumed. NULL without memory. */
static struct session *session_open(struct core *core, const char *job, ProtobufCBinaryData id,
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
        timer_set(&core->timers, &session->lease, core->now_ms + session->lease_ms + RETURN_MS);
    }
    return session;
}

/* A new session, or one from the journal, moves to the onlookers' budget if its client is one. */
static void settle_budget(struct session *session, const struct peer *peer)
{
    bool moves =
        peer->watched_job != NULL && !session->budget->of_onlookers && session->call_count == 0;
    struct budget *budget = moves ? budget_of_onlookers(session->core, peer->watched_job) : NULL;
    if (budget != NULL) {
        session->budget->sessions--;
        enrol(session, budget);
    }
}

static void plug(struct session *session, struct peer *peer)
{
    settle_budget(session, peer);
    session->budget->connections++;
    session->core->connections++;
    session->peer = peer;
    session->heard_ms = session->core->now_ms;
    peer->session = session;
}

/* Whether the limits allow one more session, with its connection. If not, the peer is refused. */
static bool check_room(struct core *core, struct peer *peer, const char *name)
{
    const struct job *job = job_find(core, name);
    const struct budget unused = {
        .core = core, .job = name, .memory = &(struct tally){0}, .key_memory = &(struct tally){0}};
    const struct budget *budget = job != NULL ? &job->budget : &unused;
    budget = name[0] != '\0' ? budget : &core->jobless_budget;
    struct budget *onlookers = NULL;
    if (peer->watched_job != NULL) {
        onlookers = budget_of_onlookers(core, peer->watched_job);
        if (onlookers == NULL) {
            peer_dismiss(core, peer, NULL);
            return false;
        }
    }
    const struct budget *payer = onlookers != NULL ? onlookers : budget;
    struct text why;
    bool room = (budget != &unused || budget_check_job(budget, &why)) &&
                budget_check_session(payer, &why) && budget_check_connection(payer, false, &why);
    if (onlookers != NULL) {
        budget_review(onlookers);
    }
    if (!room) {
        REFUSE(core, peer, TOO_LARGE, "%s", why.chars);
    }
    return room;
}

void session_admit(struct core *core, struct peer *peer, const char *job)
{
    if (!check_room(core, peer, job)) {
        return;
    }
    struct session *session = session_new(core, job);
    if (session == NULL) {
        peer_dismiss(core, peer, NULL);
        return;
    }
    plug(session, peer);
}

void session_notify(struct session *session, struct outcome *news)
{
    if (news != session->news) {
        session_touch(session);
    }
    LIST_EACH (struct call, unsent, &session->calls, in_session) {
        if (unsent->key.id == 0 && unsent->outcome == session->news) {
            call_free(unsent);
        }
    }
    outcome_share(news);
    outcome_drop(session->news);
    session->news = news;
    struct call *call = session->peer != NULL && news != NULL ? call_new(session, 0, false) : NULL;
    if (call != NULL) {
        call_answer(call, news);
    }
}

/* Acknowledgements may have died with the old connection; what is not resent needs no keeping. */
static void forget_answered(struct session *session, const Wire__Hello *hello)
{
    for (size_t i = 0; i < hello->n_unanswered; i++) {
        struct call *call = call_find(session, hello->unanswered[i]);
        if (call != NULL) {
            call->awaited = true;
        }
    }
    LIST_EACH (struct call, call, &session->calls, in_session) {
        bool awaited = call->awaited;
        call->awaited = false;
        if (!awaited && call->outcome != NULL) {
            call_free(call);
        }
    }
}

static void welcome(struct session *session, uint64_t id)
{
    struct core *core = session->core;
    struct call *call = call_find(session, id) == NULL ? call_new(session, id, false) : NULL;
    if (call == NULL) {
        peer_dismiss(core, session->peer, NULL);
        return;
    }
    Wire__Welcome welcome = WIRE__WELCOME__INIT;
    welcome.version = PROTOCOL_VERSION;
    welcome.store = core->id;
    welcome.lease_ms = session->lease_ms;
    welcome.hold_ms = hold_left_ms(session->job);
    welcome.is_private = core->config.only_job != NULL;
    welcome.max_frame_bytes = (uint32_t)core->config.limits.frame_bytes;
    welcome.max_value_bytes = (uint32_t)core->config.limits.value_bytes;
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.welcome = &welcome;
    call_settle(call, outcome_of(&reply));
    if (session->news != NULL) {
        session_notify(session, session->news);
    }
}

/* The next job at the same endpoint must wait for a store of its own, as this one is going. */
static bool private_job_is_over(struct core *core)
{
    const struct job *job =
        core->config.only_job != NULL ? job_find(core, core->config.only_job) : NULL;
    const struct generation *generation = job != NULL ? job->generation : NULL;
    return generation != NULL && generation->terms.launcher &&
           (generation->verdict == WIRE__NOTICE__VERDICT__SUCCEEDED ||
            generation->verdict == WIRE__NOTICE__VERDICT__FAILED);
}

static bool check_hello(struct core *core, struct peer *peer, const Wire__Hello *hello)
{
    const char *only_job = core->config.only_job;
    if (hello->min_version > PROTOCOL_VERSION || hello->max_version < PROTOCOL_VERSION) {
        REFUSE(core, peer, PROTOCOL,
               "the client speaks protocol versions %u to %u but the store (musterd %s) speaks %d; "
               "upgrade the older of the two",
               hello->min_version, hello->max_version, MUSTER_VERSION, PROTOCOL_VERSION);
    } else if (hello->session.len != SESSION_ID_SIZE) {
        REFUSE(core, peer, PROTOCOL, "a session id must have %d bytes", SESSION_ID_SIZE);
    } else if (strlen(hello->job) > LONGEST_NAME) {
        REFUSE(core, peer, INVALID, "the job name %s is too long; the most is %d bytes",
               QUOTED(hello->job), LONGEST_NAME);
    } else if (hello->store == 0 && private_job_is_over(core)) {
        REFUSE(core, peer, UNAVAILABLE, "it is the private store of a job that has ended");
    } else if (only_job != NULL && hello->job[0] != '\0' && strcmp(hello->job, only_job) != 0) {
        REFUSE(core, peer, DENIED,
               "this store is private to another job, so it cannot serve %s; give each job an "
               "endpoint of its own, or share a standing musterd",
               QUOTED(hello->job));
    } else if (hello->store != 0 && hello->store != core->id) {
        REFUSE(core, peer, STATE_LOST,
               "the store has restarted, and its keys and members were lost with its memory; "
               "restart the job, and give the store --data-dir or --etcd to survive the next time");
    }
    return !peer->dismissed;
}

void session_hello(struct core *core, struct peer *peer, const Wire__Request *request)
{
    const Wire__Hello *hello = request->hello;
    if (!check_hello(core, peer, hello)) {
        return;
    }
    struct session *session = session_find(core, hello->session);
    if (session != NULL && request->id < session->hello_id) {
        /* Its resends are of requests that may since have been answered and forgotten. */
        REFUSE(core, peer, UNAVAILABLE, "the client has moved on to a newer connection");
        return;
    }
    struct text why;
    if (session != NULL && session->peer == NULL &&
        !budget_check_connection(session->budget, true, &why)) {
        REFUSE(core, peer, UNAVAILABLE, "%s", why.chars); /* It may try while its lease lasts. */
        return;
    }
    if (session != NULL) {
        if (session->peer != NULL) {
            peer_dismiss(core, session->peer, NULL);
        }
        forget_answered(session, hello);
        note_connection(session, EVENT_RECONNECTED, "connected again");
    } else if (hello->resume_only) {
        REFUSE(
            core, peer, STALE,
            "the store gave this process up while it was out of touch: its lease of %s ran out, or "
            "an operator put it out, as `storectl events` tells; join again, and raise "
            "MUSTER_LEASE "
            "if such pauses are normal",
            DURATION(hello->lease_ms));
        return;
    } else {
        const char *job = core->config.only_job != NULL ? core->config.only_job : hello->job;
        if (!check_room(core, peer, job)) {
            return;
        }
        session = session_open(core, job, hello->session,
                               hello->lease_ms != 0 ? hello->lease_ms : DEFAULT_LEASE_MS);
        if (session == NULL) {
            peer_dismiss(core, peer, NULL);
            return;
        }
    }
    session->hello_id = request->id;
    session_touch(session);
    timer_set(&core->timers, &session->lease, core->now_ms + session->lease_ms);
    plug(session, peer);
    welcome(session, request->id);
}
