/* Checks a Hello, and opens or resumes its session. */
#include "server/core/hello.h"

#include "server/core/job.h"
#include "server/core/records/damage.h"

#define REFUSE(core, peer, code, ...)                                                              \
    peer_refuse(core, peer, outcome_failure(WIRE__CODE__##code, NULL, __VA_ARGS__))

/*
 * Frees the answered calls that the client no longer waits for. Their acknowledgements may have
 * been lost with the old connection.
 */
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
        if (!awaited && call->state == CALL_ANSWERED) {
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
    welcome.incarnation = session->incarnation;
    welcome.lease_ms = session->lease_ms;
    welcome.hold_ms = hold_left_ms(session->job);
    welcome.is_private = core->config.only_job != NULL;
    welcome.max_frame_bytes = (uint32_t)core->config.limits.frame_bytes;
    welcome.max_value_bytes = (uint32_t)core->config.limits.value_bytes;
    call_settle(call, OUTCOME(.welcome = &welcome));
    if (session->notice != NULL) {
        session_notify(session, session->notice);
    }
}

/*
 * Returns whether this private store is about to exit. The next job at the same endpoint must then
 * wait for a store of its own.
 */
static bool private_job_is_over(struct core *core)
{
    const struct job *job =
        core->config.only_job != NULL ? job_find(core, core->config.only_job) : NULL;
    const struct generation *generation = job != NULL ? job->generation : NULL;
    return generation != NULL && generation->settings.launcher &&
           (generation->verdict == WIRE__NOTICE__VERDICT__SUCCEEDED ||
            generation->verdict == WIRE__NOTICE__VERDICT__FAILED);
}

void core_note_closing(struct core *core)
{
    core->is_closing = core->config.only_job != NULL;
}

/*
 * Returns whether the hello looks like that of `storectl status` on the store's host. A launcher
 * there names no lease when it first asks who holds the port.
 */
static bool only_observes(const struct peer *peer, const Wire__Hello *hello)
{
    return !peer->guest && hello->job[0] == '\0' && hello->lease_ms != 0;
}

/*
 * Returns whether guests may come in yet. They are compared with the store's own launcher, so it
 * gets a head start. The head start is short, because that launcher is itself a guest under a
 * kernel that does not tell who owns a socket.
 */
static bool private_job_has_begun(struct core *core)
{
    enum {
        HEAD_START_MS = 5000
    };
    const struct job *job = job_find(core, wire_string(core->config.only_job));
    return core->now_ms > HEAD_START_MS ||
           (job != NULL && (job->generation != NULL || job->rendezvous.wait_count > 0));
}

static bool check_hello(struct core *core, struct peer *peer, const Wire__Hello *hello)
{
    const char *only_job = core->config.only_job;
    bool knew_another_state = hello->store != 0 && hello->store != core->id;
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
    } else if (hello->store == 0 && core->is_closing && !only_observes(peer, hello)) {
        REFUSE(core, peer, UNAVAILABLE, "it is the private store of a job that is stopping");
    } else if (peer->guest && hello->store == 0 && !private_job_has_begun(core)) {
        REFUSE(core, peer, UNAVAILABLE, "it is a private store whose own launcher has yet to join");
    } else if (only_job != NULL && hello->job[0] != '\0' && strcmp(hello->job, only_job) != 0) {
        REFUSE(core, peer, DENIED,
               "this store is private to another job, so it cannot serve %s; give each job an "
               "endpoint of its own, or share a standing musterd",
               QUOTED(hello->job));
    } else if (knew_another_state && core->config.durability == CORE_VOLATILE) {
        REFUSE(core, peer, STATE_LOST,
               "the store has restarted, and its keys and members were lost with its memory; "
               "restart the job, and give the store --data-dir or --etcd to survive the next time");
    } else if (knew_another_state) {
        REFUSE(core, peer, STATE_LOST,
               "the store holds another state than before: a backup was restored, or it has "
               "another --data-dir or --etcd-prefix; restart the job, or give it the old one");
    }
    return !peer->dismissed;
}

static bool check_room(struct core *core, struct peer *peer, const char *job)
{
    struct text why;
    if (!budget_check_newcomer(core, job, peer->watched_job, &why)) {
        REFUSE(core, peer, TOO_LARGE, "%s", why.chars);
    }
    return !peer->dismissed;
}

/* Returns NULL after dismissing the peer. */
static struct session *begin(struct core *core, struct peer *peer, const Wire__Hello *hello)
{
    if (hello->resume_only && core->writeback.frozen) {
        REFUSE(core, peer, STALE, "the store has no record of this process, and cannot write: %s",
               core->frozen_for.chars);
        return NULL;
    }
    if (hello->resume_only) {
        REFUSE(core, peer, STALE,
               "the store gave this process up while it was out of touch: its lease of %s ran out, "
               "or an operator put it out, as `storectl events` tells; join again, and raise "
               "MUSTER_LEASE if such pauses are normal",
               DURATION(hello->lease_ms));
        return NULL;
    }
    const char *job = core->config.only_job != NULL ? core->config.only_job : hello->job;
    if (!check_room(core, peer, job)) {
        return NULL;
    }
    struct session *session = session_open(
        core, job, hello->session, hello->lease_ms != 0 ? hello->lease_ms : DEFAULT_LEASE_MS);
    if (session == NULL) {
        peer_dismiss(core, peer, NULL);
    }
    return session;
}

/* Returns NULL after dismissing the peer. */
static struct session *resume(struct session *session, struct peer *peer,
                              const Wire__Request *request)
{
    struct core *core = session->core;
    if (request->id < session->hello_id) {
        /*
         * The resends on this old connection may be of requests that were since answered and
         * forgotten.
         */
        REFUSE(core, peer, UNAVAILABLE, "the client has moved on to a newer connection");
        return NULL;
    }
    struct text why;
    if (session->peer != NULL) {
        peer_dismiss(core, session->peer, NULL);
    } else if (!budget_check_connection(session->budget, true, &why)) {
        REFUSE(core, peer, UNAVAILABLE, "%s", why.chars); /* It may retry while its lease lasts. */
        return NULL;
    }
    forget_answered(session, request->hello);
    session_note(session, EVENT_RECONNECTED, "connected again");
    return session;
}

/*
 * Finds the session to resume. A hello that the network delayed can open an ended session again,
 * under the same id. That incarnation must not be resumed, because it lacks the outcomes that keep
 * resends from running twice.
 */
static struct session *find_own(struct core *core, const Wire__Hello *hello)
{
    struct session *session = session_find(core, hello->session);
    bool particular = session != NULL && hello->resume_only && hello->incarnation != 0;
    return particular && hello->incarnation != session->incarnation ? NULL : session;
}

void hello_handle(struct core *core, struct peer *peer, const Wire__Request *request)
{
    if (!check_hello(core, peer, request->hello) ||
        !damage_check(core, peer, request->hello->job)) {
        return;
    }
    struct session *known = find_own(core, request->hello);
    struct session *session =
        known != NULL ? resume(known, peer, request) : begin(core, peer, request->hello);
    if (session != NULL) {
        session->incarnation = known != NULL ? known->incarnation : request->id;
        session->hello_id = request->id;
        session_touch(session);
        core_set_timer(core, &session->lease, session->lease_ms);
        session_attach(session, peer);
        welcome(session, request->id);
    }
}

void core_admit(struct core *core, struct peer *peer, const char *job)
{
    if (!damage_check(core, peer, job) || !check_room(core, peer, job)) {
        return;
    }
    struct session *session = session_new(core, job);
    if (session != NULL) {
        session_attach(session, peer);
    } else {
        peer_dismiss(core, peer, NULL);
    }
}
