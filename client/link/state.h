/* Shared by the link's two halves: link.c keeps the session, and calls.c its requests. */
#pragma once

#include "base/list.h"
#include "link/dialer.h"
#include "link/link.h"

struct link {
    struct event_base *base;
    struct link_handlers handlers;
    void *owner;
    char *job;
    struct credential_cache *credentials;
    uint32_t lease_ms;
    bool impatient;

    uint8_t session[SESSION_ID_SIZE];
    Wire__Welcome welcome; /* Version 0 until there has been one. */
    struct job_clock clock;
    struct read_lease read_lease;
    bool member;
    bool has_stale_requests; /* What an earlier connection sent may still be on its way. */
    bool broken, expired, refused_by_private;
    muster_error *failure; /* Why it is broken. NULL without memory. */

    struct dialer dialer;
    struct stream *stream; /* NULL between attempts. */
    bool ready;            /* This connection has been welcomed. */
    bool awaits_challenge; /* Its hello asked for one, and nothing may follow that yet. */
    struct phrase trouble; /* What link_trouble() last returned. */
    bool store_cannot_write; /* Instead, `trouble` has the store's reason for leaving requests unanswered. */
    struct frame_reader reader;
    struct arena arena;
    struct stream_counts counts; /* Of earlier connections. */

    struct event timer;       /* Times the handshake, then the heartbeats. */
    unsigned slow_handshakes; /* That have timed out since the last welcome. */
    uint32_t waited_ms;       /* For the handshake of this connection. */
    struct stream_traffic last_traffic;
    uint32_t silent_ms;
    uint64_t hello_id, ping_id;
    uint64_t asked_ms, renewed_ms; /* When the latest of those left, and the latest answered. */

    uint64_t last_id;
    struct list calls; /* In order of id. */
    bool holding;      /* Some call waits for the welcome, so all after it do. */
    uint64_t *acks;
    size_t ack_count, ack_capacity;
};

/* Whether there is no store just now, but there are standbys. */
bool link_met_standby(const struct link *link);

/* What to do about link_trouble(). */
const char *link_remedy(const struct link *link);

/* Writes a request under a new id, with the acknowledgements that are due. Returns the id. */
uint64_t calls_write_untracked(struct link *link, Wire__Request *request);

/* Fills in what a resumed session has to say. The caller frees `hello->unanswered`. */
bool calls_describe(const struct link *link, Wire__Hello *hello);

/* Writes every call that the current connection has not carried yet. */
void calls_flush(struct link *link);

void calls_on_reply(struct link *link, const Wire__Reply *reply);

/* `reached` tells whether the connection carried any bytes. */
void calls_on_disconnect(struct link *link, bool reached);
/* The hold has changed: every deadline starts over from its end. */
void calls_on_hold(struct link *link);
void calls_on_break(struct link *link);
void calls_free(struct link *link);
