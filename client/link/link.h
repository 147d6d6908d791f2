/*
 * The connection core: one session with a store, on the caller's event loop and thread. The SDK,
 * the launcher, storectl and the benchmark all reach the store through it.
 *
 * A link connects in the background, follows standbys to their leader, keeps the lease alive,
 * reconnects with jitter and resends what was unanswered. Every call ends exactly once: with the
 * store's reply, or with an error that the link puts in the same form.
 */
#pragma once

#include <event2/event.h>

#include "link/credentials.h"
#include "link/job_clock.h"
#include "link/read_lease.h"
#include "proto/address.h"
#include "proto/message.h"
#include "proto/stream.h"

struct link;
struct link_call;

struct link_config {
    const char *addr; /* Comma-separated. */
    const char *job;  /* May be NULL. */
    struct credentials credentials;
    uint32_t lease_ms;
    /*
     * Before the first welcome, the link breaks once every address has failed, instead of waiting
     * for a store to come up. It still waits if a standby or a busy store has answered.
     */
    bool fail_fast;
};

/* All are optional. Like replies, they run from the loop and may do anything but free the link. */
struct link_handlers {
    /* The store accepted the session, for the first time or again. */
    void (*welcomed)(void *owner, const Wire__Welcome *welcome);
    /* A welcomed connection was lost, and the link is about to make another. */
    void (*disconnected)(void *owner);
    /* A standing store answered the hello, but does not serve just now. The link tries again. */
    void (*deferred)(void *owner);
    void (*noticed)(void *owner, const Wire__Notice *notice);
    /* An operator has held the job for this long, or with 0 released it. */
    void (*held)(void *owner, uint32_t ms);
    /* The store asks a launcher to sample its workers, to diagnose a hang. */
    void (*sample_requested)(void *owner, const Wire__SampleRequest *request);
    /* The store has an order, or news, for a launcher that takes part in a node check. */
    void (*check_pushed)(void *owner, const Wire__Check *check);
    /* A heartbeat is about to leave; the owner may point it at progress to report. */
    void (*pinging)(void *owner, Wire__Ping *ping);
    /* The store has answered a hello or a heartbeat; see link_renewed_ms() and link_write_error().
     */
    void (*renewed)(void *owner);
    /* The session is over. Every call, pending or later, fails with this error. */
    void (*broken)(void *owner, const muster_error *error);
};

/* `reply` lasts for the call. Its `error` is NULL on success. */
typedef void link_reply_handler(void *context, const Wire__Reply *reply);

/* Copies `config`. `handlers` may be NULL, and must otherwise outlive the link. */
muster_status link_new(struct event_base *base, const struct link_config *config,
                       const struct link_handlers *handlers, void *owner, struct link **link,
                       muster_error *error);

/* Ends the session if that needs no waiting, and drops pending calls unanswered. Accepts NULL. */
void link_free(struct link *link);

/*
 * Copies and sends `request`, choosing its id and acks. Its `timeout_ms` bounds the wait for a
 * store too; with 0, finding the store may take a moment. Requests take effect in the order of
 * their sending. `handler` may be NULL, and never runs before this returns.
 *
 * The result is valid until the handler runs. NULL without memory, and then nothing was sent.
 */
struct link_call *link_send(struct link *link, const Wire__Request *request,
                            link_reply_handler *handler, void *context);

/* Converts a reply's error and returns its status, which is MUSTER_OK if `wire` is NULL. */
muster_status error_from_wire(muster_error *error, const Wire__Error *wire);

/* Whether the store takes a request of this size. Only after the first welcome. */
bool link_fits(const struct link *link, const Wire__Request *request);

/* Asks the store to end the wait. The handler gets an error, or an outcome that came first. */
void link_cancel(struct link_call *call);

/* Cancels a merged arrival because the world rank `rank` gave up. */
void link_cancel_for(struct link_call *call, uint32_t rank);

/* Replaces the request that is resent, and removes its deadline. Returns false without memory. */
bool link_amend(struct link_call *call, const Wire__Request *request);

/* Drops the handler. The request itself stands, unless it was cancelled before. */
void link_forget(struct link_call *call);

/* Whether the link broke because the store ended the session while it was disconnected. */
bool link_has_expired(const struct link *link);

/*
 * Gives an expired link a new session with the same store. Pending calls fail first, so their
 * handlers run before this returns.
 */
void link_start_over(struct link *link);

/* Sends the next heartbeat now, if there is a store. */
void link_send_heartbeat(struct link *link);

/*
 * Returns when the last answered hello or ping left, by clock_now_ms(). The store's count of the
 * lease started no earlier.
 */
uint64_t link_renewed_ms(const struct link *link);

/* Returns why the connected store cannot write and so leaves requests unanswered, or NULL. */
const char *link_write_error(const struct link *link);

/* Whether the last attempt to connect found that nothing listens at the store's address. */
bool link_found_port_closed(const struct link *link);

/* The latest welcome, or NULL before the first. */
const Wire__Welcome *link_welcome(const struct link *link);

/* Returns the connection's TLS state, or NULL if there is no connection or it is not encrypted. */
const struct tls *link_tls(const struct link *link);

/* The two ends of the current connection. Only while link_connect_error() is NULL. */
struct endpoint link_local_endpoint(const struct link *link);
struct endpoint link_peer_endpoint(const struct link *link);

/* Masks the link's own token, and any job's token. link_send() does so in a failure's text. */
void link_mask_tokens(const struct link *link, void *data, size_t size);

/* Whether it was a launcher's private store that broke the link. */
bool link_refused_by_private(const struct link *link);

/*
 * Returns the read lease, which is renewed before a reply's handler runs. The link answers the
 * store's revocations itself.
 */
const struct read_lease *link_read_lease(const struct link *link);

/* Returns the job's clock. Unlike the rest of a link, other threads may read it. */
const struct job_clock *link_clock(const struct link *link);

/* Returns why the link is not connected, for people, or NULL while it is connected. */
const char *link_connect_error(struct link *link);

/* Returns the bytes sent and received over all of the link's connections. */
struct stream_counts link_counts(const struct link *link);
