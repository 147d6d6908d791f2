/* Runs the core on an event loop: gives it the time, and hands its replies to connections. */
#pragma once

#include <event2/event.h>

#include "server/net/auth.h"
#include "server/net/connection.h"
#include "server/net/durability.h"
#include "server/net/handshakes.h"

struct server {
    struct event_base *base;
    struct core *core; /* Ask it nothing unless service_has_state(). A journal may replace it. */
    struct core_config config;
    struct durability durability;
    struct restore_loader *restore_loader; /* A backup that is being loaded, or NULL. */
    struct auth *auth;
    struct arena arena; /* For decoding one message. */

    struct scheduler scheduler;
    bool scheduling;
    struct handshakes handshakes;
    struct list listeners, awaiting_demux, connections, awaiting_hello, buffering;
    int handover;            /* A private store's channel to its launcher's gateway, or -1. */
    size_t connection_count; /* Counts the connections that have a socket. */
    uint64_t request_count;  /* Counts the requests of clients, in either protocol. */
    struct event pump, tick;
    uint64_t now_ms;     /* The store's own clock, which skips the time in which it was stalled. */
    uint64_t checked_ms; /* The real time at which `now_ms` was last advanced. */
    uint64_t started_ms; /* In real time. */
    bool draining;
    bool warned_of_backlog;
    uint64_t warned_of_exhaustion_ms;
};

/* Returns NULL without memory. `auth` must outlive the server. */
struct server *server_new(struct event_base *base, const struct core_config *config,
                          struct auth *auth);
void server_free(struct server *server);

/* Ends the loop as soon as no client is connected. */
void server_drain(struct server *server);

/* Brings the store's clock, and the core, up to date. */
void server_advance(struct server *server);

/*
 * Makes a core with a fresh seed, so that it cannot draw the ids that an earlier one gave out. A
 * `placeholder` never writes to the journal. Returns NULL without memory.
 */
struct core *server_new_core(const struct server *server, bool placeholder);

/* Turns away every client that the present core knows, and frees it. */
void server_replace_core(struct server *server, struct core *core);

/*
 * Pauses the clients without a session while durability_keeps_waiting(), and otherwise resumes
 * them.
 */
void server_pause_or_resume_new_clients(struct server *server);

/* Sends the core's replies after the other events of this turn, so that they leave together. */
void server_pump_soon(struct server *server);
