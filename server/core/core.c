#include "server/core/core.h"

#include <inttypes.h>

#include "server/core/groups/arrive.h"
#include "server/core/intervene.h"
#include "server/core/job.h"
#include "server/core/keys/keys.h"
#include "server/core/members/membership.h"
#include "server/core/status/status.h"

const struct core_limits CORE_DEFAULT_LIMITS = {
    .key_bytes = 16 << 10,
    .value_bytes = 16 << 20,
    .reply_bytes = 512 << 20,
    .calls = 1 << 20,
    .world_size = 4 << 20,
    .job_keys = 256 << 20,
    .job_bytes = UINT64_C(64) << 30,
    .groups = 16 << 20,
    .waits = 16 << 20,
    .sessions = 8 << 20,
    .jobs = 64 << 10,
    .memory_bytes = UINT64_C(1) << 50, /* musterd asks the system for these two. */
    .connections = 1 << 30,
    .frame_bytes = 64 << 20,
    .handshake_ms = 60 * 1000,
    .frame_ms = 5 * 60 * 1000,
    .stall_ms = 5 * 60 * 1000,
};

enum {
    /* So many requests a client may have unfinished even when its job is out of memory. */
    FEW_CALLS = 64,
    CROWD_MS = 1500 /* Longer than a client pauses between two tries. */
};

struct operation {
    void (*handle)(struct call *call, const Wire__Request *request);
    bool jobless; /* A session that named no job may ask it. */
};

#define OP(name) [WIRE__REQUEST__OP_##name]

static const struct operation OPERATIONS[] = {
    OP(PING) = {membership_ping, true},
    OP(STATUS) = {status_query, true},
    OP(EVENTS) = {history_query, true},
    OP(INTERVENE) = {intervene_handle, false},
    OP(NODES) = {status_nodes, false},
    OP(JOIN) = {membership_join, false},
    OP(ATTACH) = {membership_attach, false},
    OP(LEAVE) = {membership_leave, false},
    OP(MARK) = {membership_mark, false},
    OP(ABORT) = {membership_abort, false},
    OP(ARRIVE) = {arrive_handle, false},
    OP(MEMBERS) = {group_members, false},
    OP(RELEASE) = {group_release, false},
    OP(SET) = {keys_set, false},
    OP(GET) = {keys_get, false},
    OP(WAIT) = {keys_wait, false},
    OP(CHECK) = {keys_check, false},
    OP(ADD) = {keys_add, false},
    OP(COMPARE_SET) = {keys_compare_set, false},
    OP(APPEND) = {keys_append, false},
    OP(REMOVE) = {keys_remove, false},
    OP(LIST) = {keys_list, false},
    OP(WATCH) = {keys_watch, false},
    OP(MEET) = {keys_meet, false},
    OP(PUSH) = {keys_push, false},
    OP(POP) = {keys_pop, false},
    OP(QUEUE_LENGTH) = {keys_queue_length, false},
};

uint64_t core_draw_id(struct core *core)
{
    core->ids_drawn++;
    record_touch(&core->ledger, &core->record);
    return hash_bytes(&core->config.seed, &core->ids_drawn, sizeof core->ids_drawn) | 1;
}

void core_report(struct core *core, bool bad_news, const char *format, ...)
{
    if (core->config.report != NULL) {
        struct text text = {0};
        va_list arguments;
        va_start(arguments, format);
        text_add_list(&text, format, arguments);
        va_end(arguments);
        core->config.report(core->config.context, bad_news, text.chars);
    }
}

struct core *core_new(const struct core_config *config, uint64_t now_ms)
{
    struct core *core = malloc(sizeof *core);
    if (core == NULL) {
        return NULL;
    }
    *core = (struct core){
        .config = *config,
        .started_ms = now_ms,
        .now_ms = now_ms,
        .record = RECORD(STORE, NULL),
        .ledger = {.durability = config->durability},
    };
    list_init(&core->ledger.changed);
    core->id = core_draw_id(core);
    table_init(&core->jobs_by_name, &config->seed);
    table_init(&core->sessions_by_id, &config->seed);
    table_init(&core->onlookers_by_job, &config->seed);
    table_init(&core->calls_by_id, &config->seed);
    list_init(&core->jobs);
    list_init(&core->sessions);
    list_init(&core->outboxes);
    list_init(&core->held);
    list_init(&core->dismissed);
    outbox_init(&core->jobless);
    core->empty = outcome_of(&(Wire__Reply)WIRE__REPLY__INIT);
    core->no_memory = outcome_failure(WIRE__CODE__NO_MEMORY, NULL, "the store is out of memory");
    core->memory = tally_new(NULL);
    if (core->empty == NULL || core->no_memory == NULL || core->memory == NULL ||
        !budget_init(&core->jobless_budget, core, NULL) ||
        !budget_init(&core->strangers_budget, core, NULL)) {
        core_free(core);
        return NULL;
    }
    outcome_charge(core->empty, core->memory);
    outcome_charge(core->no_memory, core->memory);
    return core;
}

void core_free(struct core *core)
{
    if (core == NULL) {
        return;
    }
    core->config.report = NULL;
    core->ledger.durability = CORE_VOLATILE; /* The journal keeps what ends here. */
    LIST_EACH (struct session, session, &core->sessions, in_core) {
        session_end(session, "lost their store");
    }
    LIST_EACH (struct job, job, &core->jobs, in_core) {
        job_free(job);
    }
    table_clear(&core->jobs_by_name);
    table_clear(&core->sessions_by_id);
    table_clear(&core->calls_by_id);
    outcome_drop(core->empty);
    outcome_drop(core->no_memory);
    table_clear(&core->onlookers_by_job);
    budget_free(&core->jobless_budget);
    budget_free(&core->strangers_budget);
    tally_drop(core->memory);
    batch_free(&core->ledger.removals);
    free(core);
}

void core_advance(struct core *core, uint64_t now_ms)
{
    core->now_ms = now_ms;
    timers_fire(&core->timers, now_ms);
}

uint64_t core_next_deadline(const struct core *core)
{
    return core->timers.first != NULL ? core->timers.first->due_ms : UINT64_MAX;
}

static void forget_acknowledged(struct session *session, const Wire__Request *request)
{
    for (size_t i = 0; i < request->n_acks; i++) {
        struct call *call = call_find(session, request->acks[i]);
        if (call != NULL && call->outcome != NULL) {
            call_free(call);
        }
    }
}

static void repeat_call(struct call *call, const Wire__Request *request)
{
    if (call->outcome != NULL) {
        call_send(call);
    } else if (request->cancel) {
        call->canceller = generation_asker(call, request);
        call->wait_type->interrupt(call, CALL_CANCELLED);
    }
}

/* Whether the session may have another call. If not, it is dismissed, which ends its waits. */
static bool check_calls(struct session *session)
{
    struct core *core = session->core;
    struct text why;
    if (session->call_count >= core->config.limits.calls) {
        text_fail(&why,
                  "this client has %" PRIu64 " unfinished requests, which is the limit; send fewer "
                  "at once or raise the store's --max-client-requests",
                  core->config.limits.calls);
    } else if (session->call_count < FEW_CALLS ||
               budget_check_memory(session->budget, 0, SHARE_UTMOST, &why)) {
        return true;
    }
    core_dismiss(core, session->peer, WIRE__CODE__TOO_LARGE, why.chars);
    return false;
}

/* Whether its reply may be large. The others stay open to a job that is short of memory. */
static bool fetches(const Wire__Request *request)
{
    return request->op_case == WIRE__REQUEST__OP_COMPARE_SET ||
           (!request_changes_state(request) && request->op_case != WIRE__REQUEST__OP_PING);
}

/*
 * While the core is frozen. A refused arrival would put its ranks out of step, and a refused leave
 * would keep the job waiting for ever, so these go unanswered until the thaw has them resent.
 */
static bool postpone(struct session *session, const Wire__Request *request)
{
    switch (request->op_case) {
    case WIRE__REQUEST__OP_JOIN:
    case WIRE__REQUEST__OP_ATTACH:
    case WIRE__REQUEST__OP_LEAVE:
    case WIRE__REQUEST__OP_MARK:
    case WIRE__REQUEST__OP_ABORT:
    case WIRE__REQUEST__OP_ARRIVE:
    case WIRE__REQUEST__OP_RELEASE:
        session->postponed = session->claim != NULL;
        return session->postponed;
    default:
        return false;
    }
}

static void start_call(struct session *session, const Wire__Request *request)
{
    struct core *core = session->core;
    struct text why;
    if ((core->ledger.frozen && postpone(session, request)) || !check_calls(session)) {
        return;
    }
    bool changes = request_changes_state(request);
    bool kept = changes && session->lease_ms > 0 && !core->ledger.frozen;
    struct call *call = call_new(session, request->id, kept);
    if (call == NULL) {
        peer_dismiss(core, session->peer, NULL); /* The client reconnects and tries again. */
        return;
    }
    const struct operation *operation =
        (size_t)request->op_case < LENGTH(OPERATIONS) ? &OPERATIONS[request->op_case] : NULL;
    if (operation == NULL || operation->handle == NULL) {
        CALL_FAIL(call, UNSUPPORTED,
                  "this store (musterd %s) does not know the request; upgrade it", MUSTER_VERSION);
    } else if (session->job == NULL && !operation->jobless) {
        CALL_FAIL(call, INVALID,
                  "no job was named, and this store holds many; set MUSTER_JOB, or pass --rdzv-id "
                  "or --job");
    } else if (session->postponed && request->op_case == WIRE__REQUEST__OP_PING) {
        CALL_FAIL(call, UNAVAILABLE, "%s", core->frozen_for.chars);
    } else if (changes && core->ledger.frozen) {
        CALL_FAIL(call, UNAVAILABLE, "nothing was changed, because the store cannot write: %s",
                  core->frozen_for.chars);
    } else if (request->cancel && request->op_case != WIRE__REQUEST__OP_ARRIVE) {
        CALL_FAIL(call, INTERRUPTED, "the request was interrupted");
    } else if (fetches(request) && !budget_check_memory(session->budget, 0, SHARE_WORKING, &why)) {
        CALL_FAIL(call, TOO_LARGE, "%s", why.chars);
    } else {
        operation->handle(call, request);
    }
}

void core_receive(struct core *core, struct peer *peer, const Wire__Request *request)
{
    struct session *session = peer->session;
    bool hello = request->op_case == WIRE__REQUEST__OP_HELLO;
    if (peer->dismissed) {
        return;
    }
    if (request->id == 0 || hello != (session == NULL)) {
        core_dismiss(core, peer, WIRE__CODE__PROTOCOL,
                     "every request needs an id, and the first on a connection, and no other, must "
                     "be a hello");
        return;
    }
    if (hello) {
        session_hello(core, peer, request);
        return;
    }
    if (request->op_case == WIRE__REQUEST__OP_GOODBYE) {
        session_goodbye(session);
        return;
    }
    session->heard_ms = core->now_ms;
    forget_acknowledged(session, request);
    struct call *known = call_find(session, request->id);
    if (known != NULL) {
        repeat_call(known, request);
    } else {
        start_call(session, request);
    }
}

void core_admit(struct core *core, struct peer *peer, const char *job)
{
    session_admit(core, peer, job);
}

void core_note_crowd(struct core *core)
{
    core->crowded_until_ms = core->now_ms + CROWD_MS;
}

void core_dismiss(struct core *core, struct peer *peer, Wire__Code code, const char *message)
{
    peer_dismiss(core, peer, outcome_failure(code, NULL, "%s", message));
}

void core_charge_buffers(struct core *core, struct peer *peer, size_t bytes)
{
    if (bytes == peer->buffers.bytes || peer->dismissed) {
        return;
    }
    bool known = peer->session != NULL;
    bool grown = bytes > peer->buffers.bytes;
    struct budget *budget = known ? peer->session->budget : &core->strangers_budget;
    charge_set(&peer->buffers, budget->memory, bytes);
    struct text why;
    if (grown && !budget_check_memory(budget, 0, known ? SHARE_UTMOST : SHARE_STRANGERS, &why)) {
        core_dismiss(core, peer, known ? WIRE__CODE__TOO_LARGE : WIRE__CODE__UNAVAILABLE,
                     why.chars);
    }
}

const char *core_job_of(const struct peer *peer)
{
    return peer->session != NULL ? wire_string(peer->session->budget->job) : NULL;
}

uint64_t core_memory(const struct core *core)
{
    return core->memory->bytes;
}

void core_disconnect(struct core *core, struct peer *peer)
{
    (void)core;
    charge_clear(&peer->buffers);
    if (peer->session != NULL) {
        session_detach(peer->session);
    }
    if (peer->dismissed) {
        list_remove(&peer->in_dismissed);
        blob_drop(peer->farewell);
    }
    *peer = (struct peer){0};
}

bool core_next_reply(struct core *core, struct core_reply *reply)
{
    struct peer *peer = LIST_FRONT(&core->dismissed, struct peer, in_dismissed);
    if (peer == NULL || !ledger_allows(&core->ledger, peer->ticket)) {
        return outbox_take(core, reply);
    }
    *reply = (struct core_reply){.peer = peer, .body = peer->farewell, .last = true};
    peer->farewell = NULL;
    list_remove(&peer->in_dismissed);
    return true;
}

bool core_next_reply_to(struct peer *peer, struct core_reply *reply)
{
    return peer->session != NULL && outbox_take_for(peer->session, reply);
}
