/* Takes a new connection through TLS, the hello and the token's challenge, up to the welcome. */
#include "link/state.h"

enum {
    HANDSHAKE_MS = 4000,
    SHORT_HANDSHAKE_MS = 1500,
    TLS_QUEUE_MS = 60000,
    /* The rest of the store's grace period is for the handshake that succeeds. */
    RECONNECT_BUDGET_MS = RESTART_GRACE_MS - 2000,
    HANDSHAKES_PER_LEASE = 4,
};

/*
 * Returns the time allowed for a handshake. It doubles after each timeout, since the store may only
 * be overloaded. Dead stores must not cost the lease, so the first try takes a small part of it,
 * and a round over the other addresses ends before a new leader stops waiting for us.
 */
static uint32_t handshake_ms(const struct link *link)
{
    uint32_t others = (uint32_t)link->dialer.address_count - 1;
    uint32_t ms = others > 0 && link->fail_fast ? SHORT_HANDSHAKE_MS : HANDSHAKE_MS;
    unsigned doublings = MIN(link->slow_handshakes, 3);
    uint32_t lease_ms = link->welcome.lease_ms;
    if (lease_ms == 0) {
        return ms << doublings;
    }
    ms = MIN(ms, MAX(lease_ms / HANDSHAKES_PER_LEASE, SHORTEST_SILENCE_MS));
    return MIN(ms << doublings, (RECONNECT_BUDGET_MS + lease_ms / 2) / MAX(others, 1));
}

/* Returns false after dropping the connection. */
static bool start_tls(struct link *link, const char *host)
{
    struct text why;
    SSL_CTX *context = credentials_tls(link->credentials, &why);
    struct tls *tls = context != NULL ? tls_new(context, host) : NULL;
    if (context == NULL) {
        muster_error error;
        error_set(&error, MUSTER_INVALID, "%s", why.chars);
        link_break(link, &error);
    } else if (tls == NULL) {
        link_reconnect(link, "was dropped for lack of memory");
    } else {
        stream_encrypt(link->stream, tls);
    }
    return tls != NULL;
}

/* Completes and sends a hello that already has its credentials. Returns false without memory. */
static bool send_hello(struct link *link, Wire__Hello hello)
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
        link_set_state(link,
                       hello.wants_challenge ? LINK_AWAITING_CHALLENGE : LINK_AWAITING_WELCOME);
        calls_flush(link);
    }
    free(hello.unanswered);
    return described;
}

void link_start_handshake(struct link *link)
{
    const struct address *address = dialer_address(&link->dialer);
    if (address->is_tls && !start_tls(link, address->name)) {
        return;
    }
    /* A private store knows only the token with which its job began. */
    if (link->welcome.version != 0 && !link->welcome.is_private) {
        credentials_reload_token(link->credentials);
    }
    Wire__Hello hello = WIRE__HELLO__INIT;
    credentials_present(link->credentials, address, &hello);
    stream_write(link->stream, FRAME_MAGIC, FRAME_MAGIC_SIZE);
    if (!send_hello(link, hello)) {
        link_reconnect(link, "was dropped for lack of memory");
        return;
    }
    link->last_traffic = (struct stream_traffic){0};
    link->waited_ms = 0;
    link_start_timer(link, handshake_ms(link));
}

void link_on_challenge(struct link *link, const uint8_t nonce[TOKEN_NONCE_SIZE])
{
    const struct address *address = dialer_address(&link->dialer);
    struct challenge challenge = {.transport = token_transport(address->is_unix, address->is_tls)};
    memcpy(challenge.nonce, nonce, sizeof challenge.nonce);
    struct proof proof;
    if (!credentials_prove(link->credentials, &challenge, &proof)) {
        link_reconnect(link, "was dropped because OpenSSL cannot set up HMAC-SHA256");
        return;
    }
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.proof = wire_bytes(proof.bytes, sizeof proof.bytes);
    hello.claims = proof.claims.chars;
    if (!send_hello(link, hello)) {
        link_reconnect(link, "was dropped for lack of memory");
    }
}

void link_on_welcome(struct link *link, const Wire__Welcome *welcome)
{
    if (welcome == NULL || welcome->version != PROTOCOL_VERSION) {
        link_reconnect(
            link, "failed the handshake by answering with a protocol version that was not offered");
        return;
    }
    link->welcome = *welcome;
    link->welcome.base.n_unknown_fields = 0;
    link_set_state(link, LINK_READY);
    link->slow_handshakes = 0;
    link->last_traffic = (struct stream_traffic){0};
    dialer_succeeded(&link->dialer);
    credentials_expire_tls(link->credentials);
    link_on_hold(link, welcome->hold_ms);
    calls_flush(link);
    link_start_timer(link, clock_left_ms(link->asked_ms + link_heartbeat_ms(link)));
    link_on_renewed(link);
    if (link->handlers.welcomed != NULL) {
        link->handlers.welcomed(link->owner, &link->welcome);
    }
}

/*
 * Whether to go on waiting. A store does TLS handshakes one by one, and starting over would lose
 * our place in its queue.
 */
static bool may_be_queued(const struct link *link)
{
    return stream_tls(link->stream) != NULL && stream_counts(link->stream).sent > 0 &&
           link->dialer.address_count == 1 && !link->fail_fast && link->waited_ms < TLS_QUEUE_MS;
}

void link_on_slow_handshake(struct link *link)
{
    struct stream_traffic now = stream_traffic(link->stream);
    link->waited_ms += handshake_ms(link);
    if (now.received > link->last_traffic.received || may_be_queued(link)) {
        link->last_traffic = now;
        link_start_timer(link, handshake_ms(link));
        return;
    }
    link->slow_handshakes++;
    link_reset_connection(
        link, stream_counts(link->stream).sent > 0
                  ? "accepted the connection but failed the handshake by staying silent, so it "
                    "is stalled or is no store"
                  : "did not answer the connection attempt");
}
