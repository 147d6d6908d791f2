/* A link's life: its states, its connections, and the dispatch of what the store sends. */
#include "link/link.h"

#include <assert.h>
#include <errno.h>

#include "base/random.h"
#include "link/state.h"
#include "proto/socket.h"

enum {
    LONGEST_PAUSE_MS = 1000
};

#define TO(state) (1U << (state))

void link_set_state(struct link *link, enum link_state state)
{
    static const unsigned ALLOWED[] = {
        [LINK_DISCONNECTED] = TO(LINK_CONNECTING) | TO(LINK_BROKEN) | TO(LINK_EXPIRED),
        [LINK_CONNECTING] =
            TO(LINK_AWAITING_CHALLENGE) | TO(LINK_AWAITING_WELCOME) | TO(LINK_DISCONNECTED),
        /* A store that needs no token sends its welcome in place of a challenge. */
        [LINK_AWAITING_CHALLENGE] =
            TO(LINK_AWAITING_WELCOME) | TO(LINK_READY) | TO(LINK_DISCONNECTED),
        [LINK_AWAITING_WELCOME] = TO(LINK_READY) | TO(LINK_DISCONNECTED),
        /* Nothing stops a peer from repeating its welcome. */
        [LINK_READY] = TO(LINK_READY) | TO(LINK_DISCONNECTED),
        [LINK_BROKEN] = 0,
        [LINK_EXPIRED] = TO(LINK_DISCONNECTED),
    };
    assert((ALLOWED[link->state] & TO(state)) != 0);
    link->state = state;
    assert((link->stream == NULL) == (state == LINK_DISCONNECTED || link_is_broken(link)));
}

/* Closes the connection. `may_have_run` is false if the peer has said that it ran no request. */
static void disconnect(struct link *link, bool may_have_run)
{
    if (link->stream == NULL) {
        return;
    }
    struct stream_counts counts = stream_counts(link->stream);
    link->counts.sent += counts.sent;
    link->counts.received += counts.received;
    const struct tls *tls = stream_tls(link->stream);
    bool reached = may_have_run && counts.sent > 0 && (tls == NULL || tls_is_established(tls));
    calls_on_disconnect(link, reached);
    read_lease_void(&link->read_lease);
    link->has_stale_requests = link->has_stale_requests || reached;
    stream_free(link->stream);
    link->stream = NULL;
    link->store_cannot_write = false;
    link_set_state(link, LINK_DISCONNECTED);
    event_del(&link->timer);
}

static void end_session(struct link *link, enum link_state state, const muster_error *error)
{
    if (link_is_broken(link)) {
        return;
    }
    disconnect(link, true);
    dialer_stop(&link->dialer);
    link_set_state(link, state);
    link->failure = malloc(sizeof *link->failure);
    if (link->failure != NULL) {
        *link->failure = *error;
    }
    calls_on_break(link);
    if (link->handlers.broken != NULL) {
        link->handlers.broken(link->owner, error);
    }
}

void link_break(struct link *link, const muster_error *error)
{
    end_session(link, LINK_BROKEN, error);
}

bool link_is_via_gateway(const struct link *link)
{
    return link->welcome.version != 0 && link->welcome.lease_ms == 0;
}

void link_reconnect(struct link *link, const char *how)
{
    if (link_is_via_gateway(link)) {
        muster_error error;
        error_set(
            &error, MUSTER_STALE,
            "this worker's launcher has ended or moved on to a new generation; stop this process");
        link_break(link, &error);
        return;
    }
    bool was_ready = link->state == LINK_READY;
    disconnect(link, true);
    dialer_failed(&link->dialer, how);
    if (was_ready && link->handlers.disconnected != NULL) {
        link->handlers.disconnected(link->owner);
    }
}

/*
 * Handles a standby, or a store that is busy. The address is right, so even a link that fails fast
 * tries again.
 */
static void on_deferred(struct link *link, const Wire__Error *error)
{
    bool was_ready = link->state == LINK_READY;
    if (error->standby != NULL && !was_ready) {
        disconnect(link, false);
        dialer_redirected(&link->dialer, error->standby->leader);
    } else {
        disconnect(link, true);
        dialer_deferred(&link->dialer, error->message);
    }
    void (*tell)(void *) = was_ready ? link->handlers.disconnected : link->handlers.deferred;
    if (tell != NULL) {
        tell(link->owner);
    }
}

/* After a plain close, the kernel would deliver our old requests once the peer is back. */
void link_reset_connection(struct link *link, const char *how)
{
    const struct linger reset = {.l_onoff = 1};
    setsockopt(stream_fd(link->stream), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    link_reconnect(link, how);
}

void link_on_hold(struct link *link, uint32_t ms)
{
    if (ms == 0 && job_clock_hold_ms(&link->clock) == 0) {
        return;
    }
    job_clock_hold(&link->clock, ms);
    calls_on_hold(link);
    if (link->handlers.held != NULL) {
        link->handlers.held(link->owner, ms);
    }
}

static_assert((int)MUSTER_BACKEND_FAILED == (int)WIRE__CODE__BACKEND_FAILED,
              "statuses travel as they are");

muster_status error_from_wire(muster_error *error, const Wire__Error *wire)
{
    if (wire == NULL) {
        return MUSTER_OK;
    }
    muster_status status =
        wire->code == WIRE__CODE__OK ? MUSTER_PROTOCOL : (muster_status)wire->code;
    error_set(error, status, "%s", wire->message);
    struct ranks ranks;
    if (ranks_from_wire(wire->ranks, INT32_MAX, &ranks)) {
        error_blame(error, &ranks);
    }
    return status;
}

/*
 * Ends the session. A store that asks for a token cannot know why ours was not sent, so that
 * message is replaced.
 */
static void on_refused(struct link *link, const Wire__Reply *reply)
{
    muster_error error;
    bool denied = error_from_wire(&error, reply->error) == MUSTER_DENIED;
    bool wants_token = denied && strstr(reply->error->message, "needs a token") != NULL;
    struct phrase store = phrase_address(dialer_address(&link->dialer));
    if (wants_token && credentials_withhold_token(link->credentials)) {
        error_set(&error, MUSTER_DENIED,
                  "the store at %s needs a token, but with MUSTER_ADDR set the token goes only "
                  "there; unset MUSTER_ADDR, or make it the same as the endpoint",
                  store.chars);
    } else if (wants_token && link->state == LINK_AWAITING_CHALLENGE) {
        error_set(&error, MUSTER_DENIED,
                  "the store at %s takes no proof of a token, and the token itself is not sent "
                  "this way; upgrade the store, or reach it through tls://",
                  store.chars);
    }
    link->refused_by_private = reply->flag;
    bool expired = error.status == MUSTER_STALE && link->state != LINK_READY;
    end_session(link, expired ? LINK_EXPIRED : LINK_BROKEN, &error);
}

static void on_read_lease_revoked(struct link *link, uint64_t epoch)
{
    read_lease_void(&link->read_lease);
    Wire__Ping ping = WIRE__PING__INIT;
    ping.read_epoch = epoch;
    calls_write_untracked(link, REQUEST(PING, ping, &ping));
}

static void on_reply(struct link *link, const Wire__Reply *reply)
{
    bool turned_away =
        reply->id == 0 && reply->error != NULL && reply->error->code == WIRE__CODE__UNAVAILABLE;
    bool standing = !reply->flag && !link_is_via_gateway(link);
    if (turned_away && standing) {
        on_deferred(link, reply->error);
    } else if (turned_away) {
        link_reconnect(link, PHRASE("turned the connection away (%s)", reply->error->message));
    } else if (reply->id == 0 && reply->error != NULL) {
        on_refused(link, reply);
    } else if (reply->id == 0 && reply->hold != NULL) {
        link_on_hold(link, reply->hold->ms);
    } else if (reply->id == 0 && reply->recall_epoch != 0) {
        on_read_lease_revoked(link, reply->recall_epoch);
    } else if (reply->id == 0) {
        if (reply->notice != NULL && link->handlers.noticed != NULL) {
            link->handlers.noticed(link->owner, reply->notice);
        }
        if (reply->sample_request != NULL && link->handlers.sample_requested != NULL) {
            link->handlers.sample_requested(link->owner, reply->sample_request);
        }
        if (reply->check != NULL && link->handlers.check_pushed != NULL) {
            link->handlers.check_pushed(link->owner, reply->check);
        }
    } else if (link->state == LINK_AWAITING_CHALLENGE && reply->challenge.len == TOKEN_NONCE_SIZE) {
        link_on_challenge(link, reply->challenge.data);
    } else if (reply->id == link->hello_id) {
        link_on_welcome(link, reply->welcome);
    } else if (reply->id != link->ping_id) {
        calls_on_reply(link, reply);
    } else {
        link->store_cannot_write =
            reply->error != NULL && reply->error->code == WIRE__CODE__UNAVAILABLE;
        link->trouble = phrase_of("%s", link->store_cannot_write ? reply->error->message : "");
        link_on_renewed(link);
    }
}

/* Breaks the link, unless there is another address or a store has answered before. */
static void reject_peer(struct link *link, muster_status status, const char *how)
{
    if (link->welcome.version != 0 || link->dialer.address_count > 1) {
        link_reconnect(link, how);
        return;
    }
    muster_error error;
    error_set(&error, status, "%s %s", ADDRESS(dialer_address(&link->dialer)), how);
    link_break(link, &error);
}

static void on_foreign_protocol(struct link *link)
{
    reject_peer(link, MUSTER_PROTOCOL,
                "failed the handshake by answering in another protocol, so it is not a Muster "
                "store; check the address");
}

static void on_tls_failure(struct link *link, struct tls_failure failure)
{
    if (failure.kind == TLS_BROKEN) {
        link_reconnect(link, failure.how.chars);
        return;
    }
    credentials_expire_tls(link->credentials);
    reject_peer(link, failure.kind == TLS_REJECTED ? MUSTER_DENIED : MUSTER_PROTOCOL,
                failure.how.chars);
}

static void on_received(void *owner, const uint8_t *data, size_t size)
{
    struct link *link = owner;
    struct frame input = {data, size};
    while (link->stream != NULL) {
        struct frame frame;
        enum frame_result result = frame_read(&link->reader, &input, &frame);
        if (result == FRAME_NEEDS_MORE) {
            return;
        }
        const Wire__Reply *reply =
            result == FRAME_READY
                ? message_decode(&wire__reply__descriptor, frame.data, frame.size, &link->arena)
                : NULL;
        if (reply != NULL) {
            on_reply(link, reply);
        } else if (result == FRAME_NO_MEMORY || link->arena.exhausted) {
            link_reconnect(link, "sent a reply for which this process has no memory");
        } else {
            on_foreign_protocol(link);
        }
        arena_reset(&link->arena);
    }
}

static void on_closed(void *owner, int error)
{
    struct link *link = owner;
    const struct tls *tls = stream_tls(link->stream);
    if (tls != NULL && tls_failure(tls) != NULL) {
        on_tls_failure(link, *tls_failure(tls));
        return;
    }
    bool in_handshake = link->state != LINK_READY && stream_counts(link->stream).sent > 0;
    link_reconnect(link, in_handshake ? "failed the handshake by closing the connection"
                                      : dialer_explain(error).chars);
}

static void on_dialed(void *owner, int fd)
{
    static const struct stream_handlers HANDLERS = {.received = on_received, .closed = on_closed};
    struct link *link = owner;
    frame_reader_reset(&link->reader);
    link->stream = stream_new(link->base, fd, &HANDLERS, link);
    if (link->stream == NULL) {
        link_reconnect(link, "was dropped for lack of memory");
        return;
    }
    link_set_state(link, LINK_CONNECTING);
    link_start_handshake(link);
}

/* Whether the address is known to be right. */
static bool has_met_store(const struct link *link)
{
    return link->welcome.version != 0 || link_met_standby(link) ||
           link->dialer.refusal.words != NULL;
}

static bool on_round_failed(void *owner)
{
    struct link *link = owner;
    if (link->fail_fast && !has_met_store(link)) {
        muster_error error;
        error_set(&error, MUSTER_UNAVAILABLE, "%s; %s", link_connect_error(link),
                  link_remedy(link));
        link_break(link, &error);
    }
    return !link_is_broken(link);
}

muster_status link_new(struct event_base *base, const struct link_config *config,
                       const struct link_handlers *handlers, void *owner, struct link **link,
                       muster_error *error)
{
    static const struct dialer_handlers HANDLERS = {.dialed = on_dialed,
                                                    .round_failed = on_round_failed};
    *link = NULL;
    size_t job_size = strlen(wire_string(config->job)) + 1;
    struct link *made = calloc(1, sizeof *made + job_size);
    if (made == NULL) {
        return error_no_memory(error);
    }
    muster_status status = credentials_new(&config->credentials, &made->credentials, error);
    if (status != MUSTER_OK) {
        free(made);
        return status;
    }
    struct text why;
    uint32_t longest_pause_ms =
        config->lease_ms > 0 ? MIN(config->lease_ms / 4, LONGEST_PAUSE_MS) : LONGEST_PAUSE_MS;
    if (!dialer_init(&made->dialer, base, config->addr, longest_pause_ms, &HANDLERS, made, &why)) {
        status = errno == ENOMEM ? MUSTER_NO_MEMORY : MUSTER_INVALID;
        credentials_free(made->credentials);
        free(made);
        return error_set(error, status, "%s", why.chars);
    }
    made->base = base;
    made->handlers = handlers != NULL ? *handlers : (struct link_handlers){0};
    made->owner = owner;
    made->job = memcpy(made + 1, wire_string(config->job), job_size);
    made->lease_ms = config->lease_ms;
    made->fail_fast = config->fail_fast;
    made->reader.max_size = INT32_MAX;
    random_fill(made->session, sizeof made->session);
    list_init(&made->calls);
    evtimer_assign(&made->timer, base, link_on_timer, made);
    *link = made;
    return MUSTER_OK;
}

void link_free(struct link *link)
{
    if (link == NULL) {
        return;
    }
    /*
     * The store needs the session to recognise requests that are still on their way from an earlier
     * connection. So such a session gets no goodbye and is left to expire, unless it is a member's.
     */
    if (link->stream != NULL && link->state != LINK_AWAITING_CHALLENGE &&
        (link->member || !link->has_stale_requests)) {
        Wire__Empty empty = WIRE__EMPTY__INIT;
        calls_write_untracked(link, REQUEST(GOODBYE, goodbye, &empty));
    }
    disconnect(link, true);
    calls_free(link);
    dialer_free(&link->dialer);
    frame_reader_reset(&link->reader);
    arena_free(&link->arena);
    credentials_free(link->credentials);
    free(link->failure);
    free(link);
}

bool link_has_expired(const struct link *link)
{
    return link->state == LINK_EXPIRED;
}

void link_start_over(struct link *link)
{
    assert(link_has_expired(link));
    calls_fail_now(link);
    link_set_state(link, LINK_DISCONNECTED);
    calls_free(link);
    free(link->failure);
    link->failure = NULL;
    link->acks = NULL;
    link->ack_count = link->ack_capacity = 0;
    link->member = link->has_stale_requests = false;
    random_fill(link->session, sizeof link->session);
    dialer_restart(&link->dialer);
}

const char *link_write_error(const struct link *link)
{
    return link->store_cannot_write ? link->trouble.chars : NULL;
}

bool link_found_port_closed(const struct link *link)
{
    const char *trouble = link->dialer.trouble;
    return trouble != NULL && strstr(trouble, dialer_explain(ECONNREFUSED).chars) != NULL;
}

const struct read_lease *link_read_lease(const struct link *link)
{
    return &link->read_lease;
}

const struct job_clock *link_clock(const struct link *link)
{
    return &link->clock;
}

const Wire__Welcome *link_welcome(const struct link *link)
{
    return link->welcome.version != 0 ? &link->welcome : NULL;
}

const struct tls *link_tls(const struct link *link)
{
    return link->stream != NULL ? stream_tls(link->stream) : NULL;
}

struct endpoint link_local_endpoint(const struct link *link)
{
    return socket_local_endpoint(stream_fd(link->stream));
}

struct endpoint link_peer_endpoint(const struct link *link)
{
    return socket_peer_endpoint(stream_fd(link->stream));
}

void link_mask_tokens(const struct link *link, void *data, size_t size)
{
    credentials_mask(link->credentials, data, size);
}

bool link_refused_by_private(const struct link *link)
{
    return link->refused_by_private;
}

bool link_met_standby(const struct link *link)
{
    return link->dialer.standby.words != NULL;
}

const char *link_remedy(const struct link *link)
{
    return has_met_store(link) ? "look at the store, its log and the network"
                               : "check the address and that musterd is running";
}

static struct phrase describe_trouble(const struct link *link)
{
    const struct dialer *dialer = &link->dialer;
    const char *standby = dialer->standby.words;
    if (standby != NULL) {
        return dialer->trouble != NULL ? phrase_of("%s, but %s", standby, dialer->trouble)
                                       : phrase_of("%s", standby);
    }
    if (dialer->refusal.words != NULL) {
        return phrase_of("%s", dialer->refusal.words);
    }
    if (link->stream != NULL && stream_counts(link->stream).sent > 0) {
        return phrase_of("%s accepted the connection but has not completed the handshake, so it "
                         "is stalled or is no store",
                         ADDRESS(dialer_address(dialer)));
    }
    if (dialer->trouble != NULL) {
        return phrase_of("%s", dialer->trouble);
    }
    return phrase_of(dialer->lookup != NULL ? "the name lookup for %s has not finished"
                                            : "%s has not answered yet",
                     ADDRESS(dialer_address(dialer)));
}

const char *link_connect_error(struct link *link)
{
    if (link->state == LINK_READY) {
        return NULL;
    }
    link->trouble = describe_trouble(link);
    return link->trouble.chars;
}

struct stream_counts link_counts(const struct link *link)
{
    struct stream_counts current =
        link->stream != NULL ? stream_counts(link->stream) : (struct stream_counts){0};
    return (struct stream_counts){link->counts.sent + current.sent,
                                  link->counts.received + current.received};
}
