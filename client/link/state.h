/* The inside of a link, shared by link.c, handshake.c, heartbeat.c and calls.c. */
#pragma once

#include "base/list.h"
#include "link/dialer.h"
#include "link/link.h"

enum {
    SHORTEST_SILENCE_MS = 500 /* A shorter silence never counts as a dead connection. */
};

/* link_set_state() has the table of transitions. */
enum link_state {
    LINK_DISCONNECTED,       /* The dialer is looking for a socket. */
    LINK_CONNECTING,         /* There is a socket, and the hello is not written yet. */
    LINK_AWAITING_CHALLENGE, /* The hello asked for a challenge, and no request may follow yet. */
    LINK_AWAITING_WELCOME,
    LINK_READY,
    LINK_BROKEN,  /* The session is over, and every call fails. */
    LINK_EXPIRED, /* The same, because its lease ran out. link_start_over() begins another. */
};

struct link {
    enum link_state state;
    struct event_base *base;
    struct link_handlers handlers;
    void *owner;
    char *job;
    struct credential_cache *credentials;
    uint32_t lease_ms;
    bool fail_fast;

    uint8_t session[SESSION_ID_SIZE];
    Wire__Welcome welcome; /* Version 0 until there has been one. */
    struct job_clock clock;
    struct read_lease read_lease;
    bool member;
    bool has_stale_requests; /* What an earlier connection sent may still be on its way. */
    bool refused_by_private;
    muster_error *failure; /* Why it is broken. NULL without memory. */

    struct dialer dialer;
    struct stream *stream; /* NULL between attempts. */
    struct phrase trouble; /* What link_connect_error() last returned. */
    /* The store said so in answer to a ping, and `trouble` has its reason. */
    bool store_cannot_write;
    struct frame_reader reader;
    struct arena arena;
    struct stream_counts counts; /* The bytes of earlier connections. */

    struct event timer;       /* Times the handshake, then the heartbeats. */
    unsigned slow_handshakes; /* How many have timed out since the last welcome. */
    uint32_t waited_ms;       /* How long this connection's handshake has taken. */
    struct stream_traffic last_traffic;
    uint32_t silent_ms;
    uint64_t hello_id, ping_id;
    /* When the latest hello or ping was sent, and when the latest answered one was. */
    uint64_t asked_ms, renewed_ms;

    uint64_t last_id;
    struct list calls; /* In order of id. */
    bool holding;      /* Some call waits for the welcome, so all after it do. */
    uint64_t *acks;
    size_t ack_count, ack_capacity;
};

static inline bool link_is_broken(const struct link *link)
{
    return link->state == LINK_BROKEN || link->state == LINK_EXPIRED;
}

/* ---- link.c ---- */

void link_set_state(struct link *link, enum link_state state);
/* Drops the connection and dials again. `how` completes a sentence that starts with the address. */
void link_reconnect(struct link *link, const char *how);
/* The same with a TCP reset, for a peer that may be stalled. */
void link_reset_connection(struct link *link, const char *how);
/* Ends the session, and fails every call with `error`. */
void link_break(struct link *link, const muster_error *error);
void link_on_hold(struct link *link, uint32_t ms);
/* Whether the peer is a launcher's gateway, which grants no lease. */
bool link_is_via_gateway(const struct link *link);
/* Whether there is no store just now, but there are standbys. */
bool link_met_standby(const struct link *link);

/* What to do about link_connect_error(). */
const char *link_remedy(const struct link *link);

/* ---- handshake.c ---- */

void link_start_handshake(struct link *link);
void link_on_challenge(struct link *link, const uint8_t nonce[TOKEN_NONCE_SIZE]);
void link_on_welcome(struct link *link, const Wire__Welcome *welcome);
void link_on_slow_handshake(struct link *link);

/* ---- heartbeat.c ---- */

/* Starts or restarts `timer`. Without memory for that, it drops the connection. */
void link_start_timer(struct link *link, uint32_t ms);
void link_on_timer(evutil_socket_t fd, short what, void *argument);
uint32_t link_heartbeat_ms(const struct link *link);
/* Sends a ping without changing when the next heartbeat is due. */
void link_ping(struct link *link);
void link_on_renewed(struct link *link);

/* ---- calls.c ---- */

/* Writes a request under a new id, with the acknowledgements that are due. Returns the id. */
uint64_t calls_write_untracked(struct link *link, Wire__Request *request);

/* Fills in what a resumed session has to say. The caller frees `hello->unanswered`. */
bool calls_describe(const struct link *link, Wire__Hello *hello);

/* Writes every call that the current connection has not carried yet. */
void calls_flush(struct link *link);

void calls_on_reply(struct link *link, const Wire__Reply *reply);

/* Marks every call as unwritten. `reached` tells whether the peer may have run them. */
void calls_on_disconnect(struct link *link, bool reached);
/* The hold has changed: every deadline starts over from its end. */
void calls_on_hold(struct link *link);
void calls_on_break(struct link *link);
/* Fails the calls of a broken link at once, also those that their handlers make. */
void calls_fail_now(struct link *link);
void calls_free(struct link *link);
