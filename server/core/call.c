/* Moves calls from new to parked to answered, and queues their replies. */
#include "server/core/call.h"

#include <assert.h>

#include "server/core/job.h"

/* Most sessions have a call or two, which are quicker to walk than to hash. */
enum {
    UNINDEXED_CALLS = 4
};

void call_set_state(struct call *call, enum call_state next)
{
    static const bool ALLOWED[CALL_STATES][CALL_STATES] = {
        [CALL_NEW] = {[CALL_PARKED] = true, [CALL_ANSWERED] = true},
        [CALL_PARKED] = {[CALL_ANSWERED] = true},
    };
    assert(ALLOWED[call->state][next]);
    assert((call->wait_type != NULL) == (next == CALL_PARKED));
    assert((call->outcome != NULL) == (next == CALL_ANSWERED));
    call->state = next;
}

static void on_deadline(struct timer *timer)
{
    struct call *call = OWNER(timer, struct call, deadline);
    if (!hold_suspends(call_session(call)->job, call->timeout_ms)) {
        call->wait_type->interrupt(call, CALL_EXPIRED);
    }
}

struct call *call_new(struct session *session, uint64_t id, bool kept)
{
    struct call *call = malloc(sizeof *call);
    if (call == NULL) {
        return NULL;
    }
    *call = (struct call){
        .key = {session, id},
        .kept = kept,
        .record = RECORD(CALL, &session->record),
        .deadline = {.fire = on_deadline},
        .since_ms = session->core->now_ms,
    };
    list_init(&call->in_line);
    list_append(&session->calls, &call->in_session);
    if (session->call_count++ >= UNINDEXED_CALLS && id != 0) {
        table_add(&session->core->calls_by_id, &call->by_id, &call->key, sizeof call->key);
    }
    session->highest_id = MAX(session->highest_id, id);
    call_charge(call, 0);
    return call;
}

struct call *call_find(struct session *session, uint64_t id)
{
    if (id > session->highest_id) {
        return NULL;
    }
    /*
     * The first few calls are not in the table. New calls go to the back, so those stay among the
     * first few.
     */
    size_t walked = 0;
    LIST_EACH (struct call, call, &session->calls, in_session) {
        if (call->key.id == id) {
            return call;
        }
        if (++walked == UNINDEXED_CALLS) {
            break;
        }
    }
    struct call_key key = {session, id};
    return TABLE_FIND(&session->core->calls_by_id, &key, sizeof key, struct call, by_id);
}

void call_charge(struct call *call, size_t wait_bytes)
{
    struct memory_counter *memory = call_session(call)->budget->memory;
    charge_set(&call->charge, memory,
               sizeof *call + call->pick_count * sizeof *call->picks + wait_bytes + OVERHEAD_BYTES);
    outcome_charge(call->outcome, memory);
}

static void unpark(struct call *call)
{
    if (call->state == CALL_PARKED) {
        call_session(call)->budget->waits--;
        if (call->wait_type->release != NULL) {
            call->wait_type->release(call->wait);
        }
    }
    call->wait_type = NULL;
    call->wait = NULL;
    timer_cancel(&call_session(call)->core->timers, &call->deadline);
    list_remove(&call->in_line);
}

void call_free(struct call *call)
{
    struct session *session = call_session(call);
    session->call_count--;
    record_drop(&session->core->writeback, &call->record);
    unpark(call);
    if (call->by_id.key != NULL) {
        table_remove(&session->core->calls_by_id, &call->by_id);
    }
    list_remove(&call->in_session);
    outcome_drop(call->outcome);
    charge_clear(&call->charge);
    free(call->picks);
    free(call);
}

void call_park(struct call *call, const struct wait_type *type, void *wait, uint32_t timeout_ms)
{
    struct core *core = call_session(call)->core;
    call_session(call)->budget->waits++;
    call->wait_type = type;
    call->wait = wait;
    call->timeout_ms = timeout_ms;
    call_set_state(call, CALL_PARKED);
    if (timeout_ms != WAIT_FOREVER) {
        core_set_timer(core, &call->deadline, timeout_ms);
    }
}

void call_touch(struct call *call)
{
    struct session *session = call_session(call);
    if (call->kept && session_is_durable(session)) {
        record_touch(&session->core->writeback, &call->record);
    }
}

void call_answer(struct call *call, struct outcome *outcome)
{
    struct core *core = call_session(call)->core;
    unpark(call);
    call->outcome = outcome_share(outcome != NULL ? outcome : core->no_memory);
    call_set_state(call, CALL_ANSWERED);
    call_charge(call, 0);
    call_touch(call);
    call_send(call);
}

void call_settle(struct call *call, struct outcome *outcome)
{
    call_answer(call, outcome);
    outcome_drop(outcome);
}

void call_succeed(struct call *call)
{
    call_answer(call, call_session(call)->core->empty);
}

bool call_refuse(struct call *call, Wire__Code code, const struct text *why)
{
    call_settle(call, outcome_failure(code, NULL, "%s", why->chars));
    return false;
}

bool call_check_memory(struct call *call, uint64_t bytes, enum share share)
{
    struct text why;
    return budget_check_memory(call_session(call)->budget, bytes, share, &why) ||
           call_refuse(call, WIRE__CODE__TOO_LARGE, &why);
}

void call_send(struct call *call)
{
    assert(call->state == CALL_ANSWERED);
    struct session *session = call_session(call);
    if (session->peer == NULL || !list_empty(&call->in_line)) {
        return;
    }
    call->ticket = writeback_ticket(&session->core->writeback);
    call->pauses = session->outbox->pauses;
    list_append(&session->outbox->calls, &call->in_line);
    if (list_empty(&session->outbox->in_core)) {
        list_append(&session->core->outboxes, &session->outbox->in_core);
    }
}

void outbox_init(struct outbox *outbox)
{
    list_init(&outbox->calls);
    list_init(&outbox->in_core);
}

void outboxes_release(struct core *core)
{
    LIST_EACH (struct outbox, outbox, &core->held, in_core) {
        list_remove(&outbox->in_core);
        list_append(&core->outboxes, &outbox->in_core);
    }
}

void outbox_pause(struct outbox *outbox)
{
    assert(!outbox_is_paused(outbox));
    outbox->pauses++;
}

void outbox_resume(struct core *core, struct outbox *outbox)
{
    assert(outbox_is_paused(outbox));
    outbox->resumes++;
    outboxes_release(core);
}

static bool may_leave(const struct call *call)
{
    const struct session *session = call_session(call);
    return call->pauses <= session->outbox->resumes &&
           writeback_allows(&session->core->writeback, call->ticket);
}

static void take(struct call *call, struct core_reply *reply)
{
    assert(call_session(call)->peer != NULL); /* A disconnect takes its replies off the queue. */
    struct blob *body = outcome_render(call->outcome, call->picks, call->pick_count);
    *reply = (struct core_reply){
        .peer = call_session(call)->peer,
        .id = call->key.id,
        .body = body != NULL ? body : blob_share(call_session(call)->core->no_memory->body),
    };
    body_charge(reply->body, call_session(call)->budget->memory);
    list_remove(&call->in_line);
    if (!call->kept) {
        call_free(call);
    }
}

bool outbox_take(struct core *core, struct core_reply *reply)
{
    struct call *call = NULL;
    while (call == NULL) {
        struct outbox *outbox = LIST_FRONT(&core->outboxes, struct outbox, in_core);
        if (outbox == NULL) {
            return false;
        }
        list_remove(&outbox->in_core);
        call = LIST_FRONT(&outbox->calls, struct call, in_line);
        if (call != NULL && !may_leave(call)) {
            list_append(&core->held, &outbox->in_core);
            call = NULL;
        } else if (call != NULL) {
            list_append(&core->outboxes, &outbox->in_core);
        }
    }
    take(call, reply);
    return true;
}

bool outbox_take_for(struct session *session, struct core_reply *reply)
{
    struct call *call = LIST_FRONT(&session->outbox->calls, struct call, in_line);
    if (call == NULL || call_session(call) != session || !may_leave(call)) {
        return false;
    }
    take(call, reply);
    return true;
}
