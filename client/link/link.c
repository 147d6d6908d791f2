#include "link/link.h"

#include <assert.h>
#include <errno.h>

#include "base/clock.h"
#include "base/random.h"
#include "link/state.h"
#include "proto/socket.h"

enum {
    BEATS_PER_LEASE = 3,
    LONGEST_BEAT_MS = 5000,
    GATEWAY_BEAT_MS = 1000,    /* These only carry progress. */
    SHORTEST_SILENCE_MS = 500, /* That counts as a dead connection. */
    HANDSHAKE_MS = 4000,
    TLS_QUEUE_MS = 60000,
    HASTY_HANDSHAKE_MS = 1500,
    RETURN_MS = RESTART_GRACE_MS - 2000, /* The rest is for the handshake that succeeds. */
    HANDSHAKES_PER_LEASE = 4,
    LONGEST_PAUSE_MS = 1000,
    UPLOAD_BYTES = 4096,
};

/* Unless `heeded`, the peer has said that it ran nothing. */
static void hang_up(struct link *link, bool heeded)
{
    if (link->stream == NULL) {
        return;
    }
    struct stream_counts counts = stream_counts(link->stream);
    link->counts.sent += counts.sent;
    link->counts.received += counts.received;
    const struct tls *tls = stream_tls(link->stream);
    bool reached = heeded && counts.sent > 0 && (tls == NULL || tls_is_established(tls));
    calls_on_disconnect(link, reached);
    read_lease_void(&link->read_lease);
    link->has_strays = link->has_strays || reached;
    stream_free(link->stream);
    link->stream = NULL;
    link->ready = link->excused = link->awaits_challenge = false;
    event_del(&link->pulse);
}

static void give_up(struct link *link, const muster_error *error)
{
    hang_up(link, true);
    dialer_stop(&link->dialer);
    link->broken = true;
    link->failure = malloc(sizeof *link->failure);
    if (link->failure != NULL) {
        *link->failure = *error;
    }
    calls_on_break(link);
    if (link->handlers.broken != NULL) {
        link->handlers.broken(link->owner, error);
    }
}

static bool is_via_gateway(const struct link *link)
{
    return link->welcome.version != 0 && link->welcome.lease_ms == 0;
}

static void try_again(struct link *link, const char *how)
{
    if (is_via_gateway(link)) {
        muster_error error;
        error_set(
            &error, MUSTER_STALE,
            "this worker's launcher has ended or moved on to a new generation; stop this process");
        give_up(link, &error);
        return;
    }
    bool was_ready = link->ready;
    hang_up(link, true);
    dialer_failed(&link->dialer, how);
    if (was_ready && link->handlers.disconnected != NULL) {
        link->handlers.disconnected(link->owner);
    }
}

/* Such a store is at the right address, so it is worth another try even for the impatient. */
static void on_put_off(struct link *link, const Wire__Error *error)
{
    bool was_ready = link->ready;
    if (error->standby != NULL && !was_ready) {
        hang_up(link, false);
        dialer_referred(&link->dialer, error->standby->leader);
    } else {
        hang_up(link, true);
        dialer_turned_away(&link->dialer, error->message);
    }
    void (*tell)(void *) = was_ready ? link->handlers.disconnected : link->handlers.put_off;
    if (tell != NULL) {
        tell(link->owner);
    }
}

static void schedule_pulse(struct link *link, uint32_t ms)
{
    struct timeval delay = clock_timeval(ms);
    if (event_add(&link->pulse, &delay) != 0) {
        try_again(link, "was dropped for lack of memory");
    }
}

static uint32_t beat_ms(const struct link *link)
{
    return is_via_gateway(link)
               ? GATEWAY_BEAT_MS
               : MIN(link->welcome.lease_ms / BEATS_PER_LEASE + 1, LONGEST_BEAT_MS);
}

/*
 * A store that is merely swamped gets longer each time. Dead ones must not cost the lease: the
 * first try is a small part of it, and all the others in a round end before a new leader gives up.
 */
static uint32_t handshake_ms(const struct link *link)
{
    uint32_t others = (uint32_t)link->dialer.address_count - 1;
    uint32_t ms = others > 0 && link->impatient ? HASTY_HANDSHAKE_MS : HANDSHAKE_MS;
    unsigned doublings = MIN(link->slow_handshakes, 3);
    uint32_t lease_ms = link->welcome.lease_ms;
    if (lease_ms == 0) {
        return ms << doublings;
    }
    ms = MIN(ms, MAX(lease_ms / HANDSHAKES_PER_LEASE, SHORTEST_SILENCE_MS));
    return MIN(ms << doublings, (RETURN_MS + lease_ms / 2) / MAX(others, 1));
}

/*
 * Silence is counted in beats, so that time in which this process was stopped is none. It is
 * excused while the last ping waits behind an upload that is getting on. That writes succeed is no
 * excuse: the kernels on the way take megabytes for a store that is dead.
 */
static bool peer_is_silent(struct link *link)
{
    struct stream_traffic now = stream_traffic(link->stream);
    bool uploading = link->at_beat.queued > UPLOAD_BYTES &&
                     now.delivered > link->at_beat.delivered + UPLOAD_BYTES;
    bool heard = now.received > link->at_beat.received;
    link->silent_ms = heard || uploading ? 0 : link->silent_ms + beat_ms(link);
    link->at_beat = now;
    return link->silent_ms >= SHORTEST_SILENCE_MS && !is_via_gateway(link);
}

/* After a plain close, the kernel would deliver our old requests once the peer is back. */
static void abandon(struct link *link, const char *how)
{
    const struct linger reset = {.l_onoff = 1};
    setsockopt(stream_fd(link->stream), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    try_again(link, how);
}

/* A store does a job's TLS handshakes one by one, and starting over would lose the place in line.
 */
static bool may_be_in_line(const struct link *link)
{
    return stream_tls(link->stream) != NULL && stream_counts(link->stream).sent > 0 &&
           link->dialer.address_count == 1 && !link->impatient && link->waited_ms < TLS_QUEUE_MS;
}

static void on_slow_handshake(struct link *link)
{
    struct stream_traffic now = stream_traffic(link->stream);
    link->waited_ms += handshake_ms(link);
    if (now.received > link->at_beat.received || may_be_in_line(link)) {
        link->at_beat = now;
        schedule_pulse(link, handshake_ms(link));
        return;
    }
    link->slow_handshakes++;
    abandon(link, stream_counts(link->stream).sent > 0
                      ? "accepted the connection but failed the handshake by staying silent, so it "
                        "is stalled or is no store"
                      : "did not answer the connection attempt");
}

void link_beat(struct link *link)
{
    if (!link->ready) {
        return;
    }
    Wire__Ping ping = WIRE__PING__INIT;
    if (link->handlers.pinging != NULL) {
        link->handlers.pinging(link->owner, &ping);
    }
    uint64_t id = calls_write_untracked(link, REQUEST(PING, ping, &ping));
    /* On a slow link an answer may take several beats, and must count when it comes. */
    if (link->renewed_ms == link->asked_ms) {
        link->asked_ms = clock_now_ms();
        link->ping_id = id;
    }
    schedule_pulse(link, beat_ms(link));
}

static void on_pulse(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct link *link = argument;
    if (!link->ready) {
        on_slow_handshake(link);
        return;
    }
    if (peer_is_silent(link)) {
        abandon(link, "stopped answering");
        return;
    }
    link_beat(link);
}

static void on_renewed(struct link *link)
{
    link->renewed_ms = link->asked_ms;
    if (link->handlers.renewed != NULL) {
        link->handlers.renewed(link->owner);
    }
}

static void on_hold(struct link *link, uint32_t ms)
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

static void on_welcome(struct link *link, const Wire__Welcome *welcome)
{
    if (welcome == NULL || welcome->version != PROTOCOL_VERSION) {
        try_again(link,
                  "failed the handshake by answering with a protocol version that was not offered");
        return;
    }
    link->welcome = *welcome;
    link->welcome.base.n_unknown_fields = 0;
    link->ready = true;
    link->awaits_challenge = false;
    link->slow_handshakes = 0;
    link->at_beat = (struct stream_traffic){0};
    dialer_succeeded(&link->dialer);
    wallet_doubt_tls(link->wallet);
    on_hold(link, welcome->hold_ms);
    calls_flush(link);
    schedule_pulse(link, clock_left_ms(link->asked_ms + beat_ms(link)));
    on_renewed(link);
    if (link->handlers.welcomed != NULL) {
        link->handlers.welcomed(link->owner, &link->welcome);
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

/* `hello` comes with the credentials. False without memory. */
static bool say_hello(struct link *link, Wire__Hello hello)
{
    hello.min_version = hello.max_version = PROTOCOL_VERSION;
    hello.session = wire_bytes(link->session, sizeof link->session);
    hello.job = link->job;
    hello.lease_ms = link->lease_ms;
    hello.store = link->welcome.store;
    hello.incarnation = link->welcome.incarnation;
    bool described = calls_describe(link, &hello);
    if (described) {
        link->asked_ms = clock_now_ms();
        link->hello_id = calls_write_untracked(link, REQUEST(HELLO, hello, &hello));
        link->awaits_challenge = hello.wants_challenge;
        calls_flush(link);
    }
    free(hello.unanswered);
    return described;
}

static void on_challenge(struct link *link, const uint8_t nonce[TOKEN_NONCE_SIZE])
{
    const struct address *address = dialer_address(&link->dialer);
    struct challenge challenge = {.transport = token_transport(address->is_unix, address->is_tls)};
    memcpy(challenge.nonce, nonce, sizeof challenge.nonce);
    struct proof proof;
    if (!wallet_prove(link->wallet, &challenge, &proof)) {
        try_again(link, "was dropped because OpenSSL cannot set up HMAC-SHA256");
        return;
    }
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.proof = wire_bytes(proof.bytes, sizeof proof.bytes);
    hello.claims = proof.claims.chars;
    if (!say_hello(link, hello)) {
        try_again(link, "was dropped for lack of memory");
    }
}

/* A store that asks for a token cannot know that we have one, and why we kept it. */
static void on_refused(struct link *link, const Wire__Reply *reply)
{
    muster_error error;
    bool denied = error_from_wire(&error, reply->error) == MUSTER_DENIED;
    bool wants_token = denied && strstr(reply->error->message, "needs a token") != NULL;
    struct phrase store = phrase_address(dialer_address(&link->dialer));
    if (wants_token && wallet_withholds(link->wallet)) {
        error_set(&error, MUSTER_DENIED,
                  "the store at %s needs a token, but with MUSTER_ADDR set the token goes only "
                  "there; unset MUSTER_ADDR, or make it the same as the endpoint",
                  store.chars);
    } else if (wants_token && link->awaits_challenge) {
        error_set(&error, MUSTER_DENIED,
                  "the store at %s takes no proof of a token, and the token itself is not sent "
                  "this way; upgrade the store, or reach it through tls://",
                  store.chars);
    }
    link->refused_by_private = reply->flag;
    link->expired = error.status == MUSTER_STALE && !link->ready;
    give_up(link, &error);
}

static void on_recall(struct link *link, uint64_t epoch)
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
    bool standing = !reply->flag && !is_via_gateway(link);
    if (turned_away && standing) {
        on_put_off(link, reply->error);
    } else if (turned_away) {
        try_again(link, PHRASE("turned the connection away (%s)", reply->error->message));
    } else if (reply->id == 0 && reply->error != NULL) {
        on_refused(link, reply);
    } else if (reply->id == 0 && reply->hold != NULL) {
        on_hold(link, reply->hold->ms);
    } else if (reply->id == 0 && reply->recall_epoch != 0) {
        on_recall(link, reply->recall_epoch);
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
    } else if (link->awaits_challenge && reply->challenge.len == TOKEN_NONCE_SIZE) {
        on_challenge(link, reply->challenge.data);
    } else if (reply->id == link->hello_id) {
        on_welcome(link, reply->welcome);
    } else if (reply->id != link->ping_id) {
        calls_on_reply(link, reply);
    } else {
        link->excused = reply->error != NULL && reply->error->code == WIRE__CODE__UNAVAILABLE;
        link->trouble = phrase_of("%s", link->excused ? reply->error->message : "");
        on_renewed(link);
    }
}

/* Waiting will not help, unless there is another address or this one has served before. */
static void reject_peer(struct link *link, muster_status status, const char *how)
{
    if (link->welcome.version != 0 || link->dialer.address_count > 1) {
        try_again(link, how);
        return;
    }
    muster_error error;
    error_set(&error, status, "%s %s", ADDRESS(dialer_address(&link->dialer)), how);
    give_up(link, &error);
}

static void on_stranger(struct link *link)
{
    reject_peer(link, MUSTER_PROTOCOL,
                "failed the handshake by answering in another protocol, so it is not a Muster "
                "store; check the address");
}

static void on_tls_failure(struct link *link, struct tls_failure failure)
{
    if (failure.kind == TLS_BROKEN) {
        try_again(link, failure.how.chars);
        return;
    }
    wallet_doubt_tls(link->wallet);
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
            try_again(link, "sent a reply for which this process has no memory");
        } else {
            on_stranger(link);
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
    bool rude = !link->ready && stream_counts(link->stream).sent > 0;
    try_again(link, rude ? "failed the handshake by closing the connection"
                         : dialer_explain(error).chars);
}

/* If this fails, the connection is gone. */
static bool start_tls(struct link *link, const char *host)
{
    struct text why;
    SSL_CTX *context = wallet_tls(link->wallet, &why);
    struct tls *tls = context != NULL ? tls_new(context, host) : NULL;
    if (context == NULL) {
        muster_error error;
        error_set(&error, MUSTER_INVALID, "%s", why.chars);
        give_up(link, &error);
    } else if (tls == NULL) {
        try_again(link, "was dropped for lack of memory");
    } else {
        stream_encrypt(link->stream, tls);
    }
    return tls != NULL;
}

static bool open_conversation(struct link *link)
{
    /* A private store knows only the token with which its job began. */
    if (link->welcome.version != 0 && !link->welcome.is_private) {
        wallet_renew(link->wallet);
    }
    Wire__Hello hello = WIRE__HELLO__INIT;
    wallet_present(link->wallet, dialer_address(&link->dialer), &hello);
    stream_write(link->stream, FRAME_MAGIC, FRAME_MAGIC_SIZE);
    return say_hello(link, hello);
}

static void on_dialed(void *owner, int fd)
{
    static const struct stream_handlers HANDLERS = {.received = on_received, .closed = on_closed};
    struct link *link = owner;
    frame_reader_reset(&link->reader);
    link->stream = stream_new(link->base, fd, &HANDLERS, link);
    const struct address *address = dialer_address(&link->dialer);
    if (link->stream != NULL && address->is_tls && !start_tls(link, address->name)) {
        return;
    }
    if (link->stream == NULL || !open_conversation(link)) {
        try_again(link, "was dropped for lack of memory");
        return;
    }
    link->at_beat = (struct stream_traffic){0};
    link->waited_ms = 0;
    schedule_pulse(link, handshake_ms(link));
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
    if (link->impatient && !has_met_store(link)) {
        muster_error error;
        error_set(&error, MUSTER_UNAVAILABLE, "%s; %s", link_trouble(link), link_remedy(link));
        give_up(link, &error);
    }
    return !link->broken;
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
    muster_status status = wallet_new(&config->credentials, &made->wallet, error);
    if (status != MUSTER_OK) {
        free(made);
        return status;
    }
    struct text why;
    uint32_t longest_pause_ms =
        config->lease_ms > 0 ? MIN(config->lease_ms / 4, LONGEST_PAUSE_MS) : LONGEST_PAUSE_MS;
    if (!dialer_init(&made->dialer, base, config->addr, longest_pause_ms, &HANDLERS, made, &why)) {
        status = errno == ENOMEM ? MUSTER_NO_MEMORY : MUSTER_INVALID;
        wallet_free(made->wallet);
        free(made);
        return error_set(error, status, "%s", why.chars);
    }
    made->base = base;
    made->handlers = handlers != NULL ? *handlers : (struct link_handlers){0};
    made->owner = owner;
    made->job = memcpy(made + 1, wire_string(config->job), job_size);
    made->lease_ms = config->lease_ms;
    made->impatient = config->impatient;
    made->reader.max_size = INT32_MAX;
    random_fill(made->session, sizeof made->session);
    list_init(&made->calls);
    evtimer_assign(&made->pulse, base, on_pulse, made);
    *link = made;
    return MUSTER_OK;
}

void link_free(struct link *link)
{
    if (link == NULL) {
        return;
    }
    /* The store knows strays by their session, which is therefore left to its lease if it can be.
     */
    if (link->stream != NULL && !link->awaits_challenge && (link->member || !link->has_strays)) {
        Wire__Empty empty = WIRE__EMPTY__INIT;
        Wire__Request request = WIRE__REQUEST__INIT;
        request.op_case = WIRE__REQUEST__OP_GOODBYE;
        request.goodbye = &empty;
        calls_write_untracked(link, &request);
    }
    hang_up(link, true);
    calls_free(link);
    dialer_free(&link->dialer);
    frame_reader_reset(&link->reader);
    arena_free(&link->arena);
    wallet_free(link->wallet);
    free(link->failure);
    free(link);
}

bool link_has_expired(const struct link *link)
{
    return link->expired;
}

void link_start_over(struct link *link)
{
    assert(link->expired);
    calls_free(link);
    free(link->failure);
    link->failure = NULL;
    link->acks = NULL;
    link->ack_count = link->ack_capacity = 0;
    link->broken = link->expired = link->member = link->has_strays = false;
    random_fill(link->session, sizeof link->session);
    dialer_restart(&link->dialer);
}

uint64_t link_renewed_ms(const struct link *link)
{
    return link->renewed_ms;
}

const char *link_excuse(const struct link *link)
{
    return link->excused ? link->trouble.chars : NULL;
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
    wallet_mask(link->wallet, data, size);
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

const char *link_trouble(struct link *link)
{
    if (link->ready) {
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
