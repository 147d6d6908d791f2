/* Tracks a link's requests: numbers them, resends them after a reconnect, and times them out. */
#include <assert.h>

#include "base/array.h"
#include "base/clock.h"
#include "link/state.h"
#include "proto/operation.h"

enum {
    /*
     * The store's own timeout error names the late ranks, so a call waits this much longer for it.
     */
    GRACE_MS = 2000,
    GATEWAY_GRACE_MS = 2 * GRACE_MS + 1000,
    /* Larger requests wait for the welcome, which says how large they may be. */
    LARGEST_BEFORE_WELCOME = 64 * 1024,
    ENVELOPE_BYTES = 32,
    MOST_ACKS = 1024,
};

struct link_call {
    struct link *link;
    struct list in_link;
    uint64_t id;
    Wire__Request__OpCase op;
    bool changes_state;
    struct blob *body; /* The request without its envelope. */
    uint32_t timeout_ms;
    uint64_t deadline_ms;
    uint64_t asked_ms; /* When a call that wants a read lease was made, by clock_boot_ms(). */
    struct event timer;

    link_reply_handler *handler;
    void *context;

    bool written; /* It was written to the current connection. */
    bool reached; /* An earlier connection may have delivered it. */
    bool in_grace, cancelled, too_large;
    Wire__Index canceller; /* The rank that cancelled a merged arrival; otherwise zeroed. */
};

static void call_free(struct link_call *call)
{
    list_remove(&call->in_link);
    event_del(&call->timer);
    blob_drop(call->body);
    free(call);
}

static void write_frame(struct link *link, Wire__Request *head, struct blob *body)
{
    /* A request that fills a frame leaves the acknowledgements to the next one. */
    size_t count =
        body == NULL || body->size < LARGEST_BEFORE_WELCOME ? MIN(link->ack_count, MOST_ACKS) : 0;
    link->ack_count -= count;
    head->n_acks = count;
    head->acks = count > 0 ? link->acks + link->ack_count : NULL;
    stream_write_frame(link->stream, &head->base, body);
}

uint64_t calls_write_untracked(struct link *link, Wire__Request *request)
{
    request->id = ++link->last_id;
    write_frame(link, request, NULL);
    return request->id;
}

/*
 * Whether running the call twice would do harm. A join is exempt, because the store withdraws it
 * when its connection or session ends.
 */
static bool must_not_repeat(const struct link_call *call)
{
    return call->changes_state && call->op != WIRE__REQUEST__OP_JOIN;
}

static bool has_canceller(const struct link_call *call)
{
    return call->canceller.base.descriptor != NULL;
}

static void write_call(struct link_call *call)
{
    assert(call->link->stream != NULL);
    Wire__Request head = WIRE__REQUEST__INIT;
    head.id = call->id;
    head.cancel = call->cancelled;
    head.asker = has_canceller(call) ? &call->canceller : NULL;
    head.timeout_ms = call->timeout_ms;
    if (call->timeout_ms != WAIT_FOREVER) {
        head.timeout_ms = MIN(clock_left_ms(call->deadline_ms), call->timeout_ms);
    }
    write_frame(call->link, &head, call->body);
    call->written = true;
}

static bool fits_frame(const struct link *link, size_t size)
{
    return size + ENVELOPE_BYTES <= link->welcome.max_frame_bytes;
}

bool link_fits(const struct link *link, const Wire__Request *request)
{
    return fits_frame(link, wire__request__get_packed_size(request));
}

/*
 * Whether the call must wait for the welcome. No change may follow a hello that could begin a
 * session, because the network could deliver both long after that session has ended. A member's
 * hello can only resume a session.
 */
static bool needs_welcome(const struct link_call *call)
{
    return call->link->state == LINK_AWAITING_CHALLENGE ||
           call->body->size > LARGEST_BEFORE_WELCOME ||
           (!call->link->member && must_not_repeat(call));
}

static void write_if_allowed(struct link_call *call)
{
    struct link *link = call->link;
    if (link->state == LINK_READY && !fits_frame(link, call->body->size)) {
        call->too_large = true;
        event_active(&call->timer, EV_TIMEOUT, 0);
        return;
    }
    link->holding = link->holding || (link->state != LINK_READY && needs_welcome(call));
    if (!link->holding) {
        write_call(call);
    }
}

void calls_flush(struct link *link)
{
    link->holding = false;
    LIST_EACH (struct link_call, call, &link->calls, in_link) {
        if (!call->written) {
            write_if_allowed(call);
        }
    }
}

static bool may_have_taken_effect(const struct link_call *call)
{
    bool reached = call->reached || (call->written && stream_counts(call->link->stream).sent > 0);
    return reached && must_not_repeat(call);
}

static muster_status explain(const struct link_call *call, muster_error *error)
{
    struct link *link = call->link;
    if (link_is_broken(link)) {
        return link->failure != NULL ? error_copy(error, link->failure) : error_no_memory(error);
    }
    if (call->too_large) {
        return error_set(
            error, MUSTER_TOO_LARGE,
            "the request is %zu bytes but the limit is %u; send less at once or raise the "
            "store's --max-value-bytes and --max-frame-bytes",
            call->body->size, link->welcome.max_frame_bytes - ENVELOPE_BYTES);
    }
    /* When one rank cancels a merged arrival, the other ranks in it were not interrupted. */
    if (call->cancelled && !has_canceller(call)) {
        return error_set(error, MUSTER_INTERRUPTED, "the call was interrupted");
    }
    if (link->store_cannot_write && call->changes_state) {
        return error_set(error, MUSTER_OUTCOME_UNKNOWN,
                         "the outcome is unknown, because the store could not write at the "
                         "deadline: %s",
                         link->trouble.chars);
    }
    const char *trouble = link_connect_error(link);
    struct phrase slow =
        phrase_of("%s is connected but does not answer", ADDRESS(dialer_address(&link->dialer)));
    trouble = trouble != NULL ? trouble : slow.chars;
    if (may_have_taken_effect(call) || call->op == WIRE__REQUEST__OP_ARRIVE) {
        return error_set(
            error, MUSTER_OUTCOME_UNKNOWN,
            "the outcome is unknown, because the store was out of reach at the deadline: %s; %s",
            trouble, link_remedy(link));
    }
    struct phrase waited = phrase_duration(call->timeout_ms > 0 ? call->timeout_ms : GRACE_MS);
    if (link_met_standby(link)) {
        return error_set(error, MUSTER_UNAVAILABLE,
                         "no leader answered within %s: %s; try again, since a standby takes over "
                         "within its --etcd-lease, or check the leader's --advertise",
                         waited.chars, trouble);
    }
    return error_set(error, MUSTER_UNAVAILABLE, "no store answered within %s: %s; %s", waited.chars,
                     trouble, link_remedy(link));
}

/* Frees a cancelled arrival's data, since the call is kept for as long as the store is away. */
static void drop_payloads(struct link_call *call)
{
    struct arena arena = {0};
    Wire__Request *request =
        message_decode(&wire__request__descriptor, call->body->data, call->body->size, &arena);
    struct blob *body = NULL;
    if (request != NULL) {
        request->arrive->n_payloads = request->arrive->n_offers = 0;
        body = message_encode(&request->base);
    }
    if (body != NULL) {
        blob_drop(call->body);
        call->body = body;
    }
    arena_free(&arena);
}

static void fail_locally(struct link_call *call)
{
    struct link *link = call->link;
    muster_error failure;
    Wire__Error error = WIRE__ERROR__INIT;
    error.code = (Wire__Code)explain(call, &failure);
    error.message = failure.message;
    Wire__Standby standby = WIRE__STANDBY__INIT;
    error.standby =
        error.code == WIRE__CODE__UNAVAILABLE && link_met_standby(link) ? &standby : NULL;
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.error = &error;
    link_reply_handler *handler = call->handler;
    void *context = call->context;

    /* The store must still hear of it: an arrival uses up its instance, and a wait must end. */
    bool owed = call->op == WIRE__REQUEST__OP_ARRIVE || call->written;
    if (link_is_broken(link) || call->too_large || !owed) {
        call_free(call);
    } else {
        bool tell_store = call->written && !call->cancelled;
        call->handler = NULL;
        call->cancelled = true;
        if (call->op == WIRE__REQUEST__OP_ARRIVE) {
            drop_payloads(call);
        }
        if (tell_store) {
            write_call(call);
        }
    }
    if (handler != NULL) {
        handler(context, &reply);
    }
}

static bool start_timer(struct link_call *call, uint64_t ms)
{
    struct timeval delay = clock_timeval(ms);
    return event_add(&call->timer, &delay) == 0;
}

/*
 * Whether a hold puts off the call's deadline. An operator's request and a leave never wait for
 * one.
 */
static bool can_be_held(const struct link_call *call)
{
    return call->timeout_ms > 0 && call->op != WIRE__REQUEST__OP_INTERVENE &&
           call->op != WIRE__REQUEST__OP_LEAVE;
}

static bool start_deadline(struct link_call *call)
{
    if (call->timeout_ms == WAIT_FOREVER) {
        return true;
    }
    uint64_t ms = call->timeout_ms;
    ms += can_be_held(call) ? job_clock_hold_ms(&call->link->clock) : 0;
    call->deadline_ms = clock_now_ms() + ms;
    call->in_grace = false;
    return start_timer(call, ms > 0 ? ms : GRACE_MS);
}

void calls_on_hold(struct link *link)
{
    LIST_EACH (struct link_call, call, &link->calls, in_link) {
        if (can_be_held(call) && !call->cancelled && !call->too_large && !start_deadline(call)) {
            event_active(&call->timer, EV_TIMEOUT, 0);
        }
    }
}

static bool grant_grace(struct link_call *call)
{
    struct link *link = call->link;
    if (link->state != LINK_READY || call->in_grace || call->too_large) {
        return false;
    }
    call->in_grace = true;
    if (call->changes_state && link->welcome.lease_ms > 0) {
        /*
         * A store that cannot write says so only to a ping, and the next heartbeat may be too late.
         */
        link_ping(link);
    }
    return start_timer(call, link->welcome.lease_ms > 0 ? GRACE_MS : GATEWAY_GRACE_MS);
}

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    if (!grant_grace(argument)) {
        fail_locally(argument);
    }
}

/* Returns the request's field that describes a failure, or NULL if it has none. */
static char *failure_of(const Wire__Request *request)
{
    switch (request->op_case) {
    case WIRE__REQUEST__OP_ABORT:
        return request->abort->message;
    case WIRE__REQUEST__OP_ARRIVE:
        return request->arrive->failure;
    case WIRE__REQUEST__OP_INTERVENE:
        return request->intervene->reason;
    case WIRE__REQUEST__OP_LEAVE:
        return request->leave->cause;
    default:
        return NULL;
    }
}

/* Encodes a request with tokens masked in its failure text, which the store shows to others. */
static struct blob *encode(const struct link *link, const Wire__Request *request)
{
    struct blob *body = message_encode(&request->base);
    bool is_leave = request->op_case == WIRE__REQUEST__OP_LEAVE;
    if (body == NULL || (wire_string(failure_of(request))[0] == '\0' && !is_leave)) {
        return body;
    }
    struct arena arena = {0};
    Wire__Request *copy =
        message_decode(&wire__request__descriptor, body->data, body->size, &arena);
    blob_drop(body);
    body = NULL;
    if (copy != NULL) {
        char *words = wire_string(failure_of(copy));
        link_mask_tokens(link, words, strlen(words));
        if (is_leave) {
            link_mask_tokens(link, copy->leave->detail.data, copy->leave->detail.len);
        }
        body = message_encode(&copy->base);
    }
    arena_free(&arena);
    return body;
}

struct link_call *link_send(struct link *link, const Wire__Request *request,
                            link_reply_handler *handler, void *context)
{
    Wire__Request bare = *request;
    bare.id = bare.n_acks = bare.timeout_ms = 0;
    bare.cancel = false;
    bare.base.n_unknown_fields = 0;
    struct link_call *call = malloc(sizeof *call);
    if (call == NULL) {
        return NULL;
    }
    *call = (struct link_call){
        .link = link,
        .id = ++link->last_id,
        .op = request->op_case,
        .changes_state = request_changes_state(request),
        .body = encode(link, &bare),
        .timeout_ms = request->timeout_ms,
        .asked_ms = request->wants_read_lease ? clock_boot_ms() : 0,
        .handler = handler,
        .context = context,
        .cancelled = request->cancel != 0,
    };
    list_append(&link->calls, &call->in_link);
    evtimer_assign(&call->timer, link->base, on_timer, call);
    if (call->body == NULL || !start_deadline(call)) {
        call_free(call);
        return NULL;
    }
    if (link_is_broken(link)) {
        event_active(&call->timer, EV_TIMEOUT, 0);
    } else if (link->stream != NULL) {
        write_if_allowed(call);
    }
    return call;
}

void link_cancel(struct link_call *call)
{
    if (call->cancelled) {
        return;
    }
    call->cancelled = true;
    if (call->written) {
        write_call(call);
    }
    event_del(&call->timer);
    event_active(&call->timer, EV_TIMEOUT, 0);
}

void link_cancel_for(struct link_call *call, uint32_t rank)
{
    if (!call->cancelled) {
        wire__index__init(&call->canceller);
        call->canceller.value = rank;
        link_cancel(call);
    }
}

bool link_amend(struct link_call *call, const Wire__Request *request)
{
    struct blob *body = encode(call->link, request);
    if (body == NULL) {
        return false;
    }
    blob_drop(call->body);
    call->body = body;
    if (!call->cancelled && !call->too_large && !link_is_broken(call->link)) {
        call->timeout_ms = WAIT_FOREVER;
        event_del(&call->timer);
    }
    return true;
}

void link_forget(struct link_call *call)
{
    call->handler = NULL;
}

void calls_on_reply(struct link *link, const Wire__Reply *reply)
{
    struct link_call *call = LIST_FRONT(&link->calls, struct link_call, in_link);
    while (call != NULL && call->id < reply->id) {
        call = LIST_AFTER(&link->calls, call, struct link_call, in_link);
    }
    bool known = call != NULL && call->id == reply->id;
    if ((!known || call->changes_state) &&
        ARRAY_RESERVE(link->acks, link->ack_capacity, link->ack_count + 1)) {
        link->acks[link->ack_count++] = reply->id;
    }
    if (!known) {
        return;
    }
    if (call->op == WIRE__REQUEST__OP_JOIN) {
        link->member = reply->error == NULL;
    }
    if (reply->read_epoch != 0) {
        read_lease_renew(&link->read_lease, reply->read_epoch, call->asked_ms);
    }
    link_reply_handler *handler = call->handler;
    void *context = call->context;
    call_free(call);
    if (handler != NULL) {
        handler(context, reply);
    }
}

bool calls_describe(const struct link *link, Wire__Hello *hello)
{
    size_t capacity = 0;
    hello->resume_only = link->member;
    LIST_EACH (struct link_call, call, &link->calls, in_link) {
        if (!call->reached) {
            continue;
        }
        if (!ARRAY_RESERVE(hello->unanswered, capacity, hello->n_unanswered + 1)) {
            return false;
        }
        hello->unanswered[hello->n_unanswered++] = call->id;
        hello->resume_only = hello->resume_only || may_have_taken_effect(call);
    }
    return true;
}

void calls_on_disconnect(struct link *link, bool reached)
{
    link->ack_count = 0;
    LIST_EACH (struct link_call, call, &link->calls, in_link) {
        call->reached = call->reached || (call->written && reached);
        call->written = false;
        if (call->cancelled && call->handler == NULL && call->op != WIRE__REQUEST__OP_ARRIVE) {
            call_free(call);
        }
    }
}

void calls_on_break(struct link *link)
{
    LIST_EACH (struct link_call, call, &link->calls, in_link) {
        event_del(&call->timer);
        event_active(&call->timer, EV_TIMEOUT, 0);
    }
}

void calls_fail_now(struct link *link)
{
    assert(link_is_broken(link));
    while (!list_empty(&link->calls)) {
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a call leaves the list when it is freed.
        fail_locally(LIST_FRONT(&link->calls, struct link_call, in_link));
    }
}

void calls_free(struct link *link)
{
    LIST_EACH (struct link_call, call, &link->calls, in_link) {
        call_free(call);
    }
    free(link->acks);
}
