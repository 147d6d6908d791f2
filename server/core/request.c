/* Dispatches each request to the handler of its operation, exactly once. */
#include <assert.h>
#include <inttypes.h>

#include "proto/operation.h"
#include "server/core/groups/arrive.h"
#include "server/core/hello.h"
#include "server/core/intervene.h"
#include "server/core/job.h"
#include "server/core/keys/keys.h"
#include "server/core/members/membership.h"
#include "server/core/records/salvage.h"
#include "server/core/status/inspection.h"
#include "server/core/status/link_maps.h"
#include "server/core/status/links.h"
#include "server/core/status/status.h"

enum {
    /* A client may have this many unfinished requests even when its job is out of memory. */
    FEW_CALLS = 64
};

enum {
    /* A session that named no job may send the request. */
    JOBLESS = 1 << 0,
    /* The reply may be large, so a job that is short of memory is refused. */
    FETCHES = 1 << 1,
    /*
     * While the core is frozen, a member's request goes unanswered and is resent later. Refusing an
     * arrival would put its ranks out of step, and refusing a leave would keep the job waiting for
     * ever.
     */
    IN_STEP = 1 << 2,
    /* The request is about keys or queues. */
    ON_KEYS = 1 << 3,
};

struct handler {
    void (*handle)(struct call *call, const Wire__Request *request);
    unsigned flags;
};

static const struct handler HANDLERS[] = {
    OP(PING) = {membership_ping, JOBLESS},
    OP(STATUS) = {status_query, JOBLESS | FETCHES},
    OP(EVENTS) = {history_query, JOBLESS | FETCHES},
    OP(NODES) = {status_nodes, FETCHES},
    OP(NODE_RANKS) = {status_node_ranks, FETCHES},
    OP(LINKS) = {link_maps_query, JOBLESS | FETCHES},
    OP(INSPECT) = {inspection_handle, JOBLESS | FETCHES},
    OP(SAMPLE) = {membership_sample, 0},
    OP(REPORT_LINKS) = {links_report, 0},
    OP(INTERVENE) = {intervene_handle, 0},
    OP(SALVAGE) = {salvage_handle, JOBLESS},

    OP(JOIN) = {membership_join, IN_STEP},
    OP(ATTACH) = {membership_attach, IN_STEP},
    OP(LEAVE) = {membership_leave, IN_STEP},
    OP(MARK) = {membership_mark, IN_STEP},
    OP(ABORT) = {membership_abort, IN_STEP},

    OP(ARRIVE) = {arrive_handle, IN_STEP},
    OP(MEMBERS) = {group_members, FETCHES},
    OP(RELEASE) = {group_release, IN_STEP},

    OP(SET) = {keys_set, ON_KEYS},
    OP(GET) = {keys_get, ON_KEYS | FETCHES},
    OP(WAIT) = {keys_wait, ON_KEYS | FETCHES},
    OP(CHECK) = {keys_check, ON_KEYS | FETCHES},
    OP(ADD) = {keys_add, ON_KEYS},
    OP(COMPARE_SET) = {keys_compare_set, ON_KEYS | FETCHES},
    OP(APPEND) = {keys_append, ON_KEYS},
    OP(REMOVE) = {keys_remove, ON_KEYS},
    OP(LIST) = {keys_list, ON_KEYS | FETCHES},
    OP(WATCH) = {keys_watch, ON_KEYS | FETCHES},
    OP(MEET) = {keys_meet, ON_KEYS},
    OP(PUSH) = {keys_push, ON_KEYS},
    OP(POP) = {keys_pop, ON_KEYS},
    OP(QUEUE_LENGTH) = {keys_queue_length, ON_KEYS | FETCHES},
};

static struct handler handler_of(const Wire__Request *request)
{
    size_t op = request->op_case;
    return op < LENGTH(HANDLERS) ? HANDLERS[op] : (struct handler){0};
}

static void forget_acknowledged(struct session *session, const Wire__Request *request)
{
    for (size_t i = 0; i < request->n_acks; i++) {
        struct call *call = call_find(session, request->acks[i]);
        if (call != NULL && call->state == CALL_ANSWERED) {
            call_free(call);
        }
    }
}

static void repeat_call(struct call *call, const Wire__Request *request)
{
    assert(call->state != CALL_NEW); /* Every handler answers or parks its call. */
    if (call->state == CALL_ANSWERED) {
        call_send(call);
    } else if (request->cancel) {
        call->canceller = generation_asker(call, request);
        call->wait_type->interrupt(call, CALL_CANCELLED);
    }
}

/*
 * Returns whether the session may have another call. If not, it is dismissed, which ends its waits.
 */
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
               budget_check_memory(session->budget, 0, SHARE_HARD_LIMIT, &why)) {
        return true;
    }
    core_dismiss(core, session->peer, WIRE__CODE__TOO_LARGE, why.chars);
    return false;
}

bool core_is_stranger(const struct peer *peer)
{
    return peer->guest && !peer->session->admitted;
}

bool core_bars(const struct peer *peer, const Wire__Request *request)
{
    bool joins = request->op_case == WIRE__REQUEST__OP_JOIN && request->join->launcher != NULL &&
                 request->join->identity != NULL && request->join->identity->uid != NULL;
    return core_is_stranger(peer) && !joins && request->op_case != WIRE__REQUEST__OP_PING;
}

static bool makes_room(const Wire__Request *request)
{
    return request->op_case == WIRE__REQUEST__OP_INTERVENE &&
           request->intervene->kind == WIRE__INTERVENE__KIND__REMOVE;
}

/*
 * Returns whether a member's request must wait until the core can write again. Key changes wait if
 * they have no deadline, as PyTorch's, whose protocol cannot refuse them. Later reads of that kind
 * wait behind them.
 */
static bool is_postponed(const struct session *session, const Wire__Request *request)
{
    unsigned flags = handler_of(request).flags;
    if (!session->core->writeback.frozen || session->participant == NULL) {
        return false;
    }
    return (flags & IN_STEP) != 0 ||
           ((flags & ON_KEYS) != 0 && request->timeout_ms == WAIT_FOREVER &&
            (session->postponed || request_changes_state(request)));
}

static void start_call(struct session *session, const Wire__Request *request)
{
    struct core *core = session->core;
    struct handler handler = handler_of(request);
    if (is_postponed(session, request)) {
        session->postponed = true;
        return;
    }
    if (!check_calls(session)) {
        return;
    }
    bool changes = request_changes_state(request);
    bool no_room = changes && core->writeback.frozen && !makes_room(request);
    bool kept = changes && session->lease_ms > 0 && !no_room;
    struct call *call = call_new(session, request->id, kept);
    if (call == NULL) {
        peer_dismiss(core, session->peer, NULL); /* The client reconnects and tries again. */
        return;
    }
    if (core_bars(session->peer, request)) {
        CALL_FAIL(call, DENIED,
                  "this is a launcher's private store, which serves only its job's launchers, and "
                  "its own user on its own host; run this there, or start the job with a "
                  "MUSTER_TOKEN and set the same here");
    } else if (handler.handle == NULL) {
        CALL_FAIL(call, UNSUPPORTED,
                  "this store (musterd %s) does not know the request; upgrade it", MUSTER_VERSION);
    } else if (session->job == NULL && (handler.flags & JOBLESS) == 0) {
        CALL_FAIL(call, INVALID,
                  "no job was named, and this store holds many; set MUSTER_JOB, or pass --rdzv-id "
                  "or --job");
    } else if (session->postponed && request->op_case == WIRE__REQUEST__OP_PING) {
        CALL_FAIL(call, UNAVAILABLE, "%s", core->frozen_for.chars);
    } else if (no_room) {
        CALL_FAIL(call, UNAVAILABLE, "nothing was changed, because the store cannot write: %s",
                  core->frozen_for.chars);
    } else if (request->cancel && request->op_case != WIRE__REQUEST__OP_ARRIVE) {
        CALL_FAIL(call, INTERRUPTED, "the request was interrupted");
    } else if ((handler.flags & FETCHES) == 0 || call_check_memory(call, 0, SHARE_WORKING)) {
        handler.handle(call, request);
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
        hello_handle(core, peer, request);
        return;
    }
    if (request->op_case == WIRE__REQUEST__OP_GOODBYE) {
        session_goodbye(session);
        return;
    }
    session_hear(session);
    forget_acknowledged(session, request);
    struct call *known = call_find(session, request->id);
    if (known != NULL) {
        repeat_call(known, request);
    } else {
        start_call(session, request);
    }
}
