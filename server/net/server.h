/* Runs the core on an event loop: gives it the time, and hands its replies to connections. */
#pragma once

#include <event2/event.h>

#include "proto/stream.h"
#include "server/core/core.h"
#include "server/net/burden.h"
#include "server/net/durability.h"
#include "server/net/guard.h"
#include "server/net/handshakes.h"
#include "server/net/turns.h"

struct server;
struct connection;

/* Input that a protocol has taken, but not yet passed on. */
struct intake {
    size_t bytes;
    bool unfinished; /* A request has begun, and the client owes the rest. */
};

/* What a connection speaks. A protocol's own state is a struct that starts with a connection. */
struct protocol {
    bool guarded; /* It carries tokens, and speaks TLS if the store does. */
    size_t size;  /* Of that struct, which starts out zeroed. */
    void (*opened)(struct connection *connection);
    void (*received)(struct connection *connection, const uint8_t *data, size_t size);
    struct intake (*intake)(struct connection *connection);
    /* `reply->body` may be NULL, if it is the last. The connection is closed after that one. */
    void (*reply)(struct connection *connection, const struct core_reply *reply);
    /* The session still stands, so requests that were held back can be passed on. */
    void (*closed)(struct connection *connection);
};

struct connection {
    struct server *server;
    const struct protocol *protocol;
    struct stream *stream; /* NULL for a client inside this process. */
    struct peer peer;
    struct list in_server;
    uint64_t opened_ms;
    struct turn turn;
    struct burden burden;
    struct list in_strangers; /* Until it has a session. */
    struct list in_handshakes;
    struct transfer *transfer; /* Of a backup, or NULL. */
};

struct server {
    struct event_base *base;
    struct core *core; /* Ask it nothing unless service_has_state(). A journal may replace it. */
    struct core_config config;
    struct durability durability;
    struct guard *guard;
    struct core_limits limits;
    struct arena arena; /* For decoding one message. */

    struct turns turns;
    bool taking_turns;
    struct handshakes handshakes;
    struct list gates, connections, strangers, burdens;
    size_t connection_count; /* Of those with a stream. */
    struct event *pump, *tick;
    uint64_t now_ms;     /* The store's own clock, which skips the time in which it was stalled. */
    uint64_t checked_ms; /* The real time at which that was set. */
    uint64_t started_ms; /* In real time. */
    bool draining;
    bool warned_of_backlog;
    uint64_t warned_of_exhaustion_ms;
};

/* NULL without memory. The guard must outlive the server. */
struct server *server_new(struct event_base *base, const struct core_config *config,
                          struct guard *guard);
void server_free(struct server *server);

/* Takes ownership of the listening socket, even on failure. */
bool server_listen(struct server *server, int fd, const struct protocol *protocol);

/* A connection without a stream, which lasts until its last reply. NULL without memory. */
struct connection *server_attach(struct server *server, const struct protocol *protocol);

/* Ends the loop as soon as no client is connected. */
void server_drain(struct server *server);

/* Brings the store's clock, and the core, up to date. */
void server_advance(struct server *server);

/* Turns away every client that the present core knows, and frees it. */
void server_replace_core(struct server *server, struct core *core);

/* After a change of service: new clients are not read while the journal is loading. */
void server_review_connections(struct server *server);

/* Sends the core's replies after the other events of this turn, so that they leave together. */
void server_pump_soon(struct server *server);

/* Passes input to the connection's protocol. The connection stays valid. */
void connection_serve(struct connection *connection, struct frame input);

/* The client's address. */
struct phrase phrase_client(const struct connection *connection);

/* Closes the connection once the current handler has returned, telling the client why. */
void connection_refuse(struct connection *connection, Wire__Code code, const char *message);

extern const struct protocol NATIVE_PROTOCOL;
extern const struct protocol TORCH_PROTOCOL;

/* The job whose keys the clients of TORCH_PROTOCOL share. */
#define TORCH_JOB "tcpstore"
