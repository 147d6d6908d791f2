/* One client's connection: it passes input to a protocol, and the core's replies back. */
#pragma once

#include "proto/stream.h"
#include "server/core/core.h"
#include "server/net/connection_limits.h"
#include "server/net/scheduler.h"

enum {
    /* The most that one turn of the loop sends, so that a large job cannot stall a small one. */
    REPLIES_PER_TURN = 256,
    REPLY_BYTES_PER_TURN = 4 << 20,
};

struct server;
struct connection;

/* Input that a protocol has taken, but not yet passed on. */
struct pending_input {
    size_t bytes;
    bool unfinished; /* A request has begun, and the client owes the rest. */
};

/* What a connection speaks. A protocol's own state is a struct that starts with a connection. */
struct protocol {
    bool carries_tokens; /* If set, it also speaks TLS when the store does. */
    size_t size;         /* The size of that struct, which starts out zeroed. */
    void (*opened)(struct connection *connection);
    void (*received)(struct connection *connection, const uint8_t *data, size_t size);
    struct pending_input (*pending_input)(struct connection *connection);
    /* Optional. Tells the client that the store is there, though it has no answer yet. */
    void (*send_keepalive)(struct connection *connection);
    /* `reply->body` may be NULL, if it is the last. The connection is closed after that one. */
    void (*reply)(struct connection *connection, const struct core_reply *reply);
    /* Runs before the session is disconnected, so it can still pass on buffered requests. */
    void (*closed)(struct connection *connection);
};

struct connection {
    struct server *server;
    const struct protocol *protocol;
    struct stream *stream; /* NULL for a client inside this process. */
    struct peer peer;
    struct list in_server;
    uint64_t opened_ms;
    struct scheduler_entry scheduled;
    struct connection_usage usage;
    struct list in_awaiting_hello; /* Linked until it has a session. */
    struct list in_handshakes;
    struct backup_transfer *transfer; /* The backup or restore on this connection, or NULL. */
};

/* Takes ownership of `fd`. Without memory, that is closed. */
void connection_accept(struct server *server, const struct protocol *protocol, int fd,
                       bool encrypted);

/* Makes a connection without a socket, which lasts until its last reply. NULL without memory. */
struct connection *connection_new(struct server *server, const struct protocol *protocol);

/* Passes input to the connection's protocol. The connection stays valid. */
void connection_serve(struct connection *connection, struct frame input);

/* Sends a reply of the core's, drops its body, and after the last closes the connection. */
void connection_deliver(struct core_reply *reply);

/* The client's address. */
struct phrase phrase_client(const struct connection *connection);

/* Closes the connection once the current handler has returned, telling the client why. */
void connection_refuse(struct connection *connection, Wire__Code code, const char *message);

/* Closes the connection at once, and tells the client to try again. */
void connection_turn_away(struct connection *connection);
void connection_close(struct connection *connection);

extern const struct protocol NATIVE_PROTOCOL;
extern const struct protocol TORCH_PROTOCOL;

/* The job whose keys the clients of TORCH_PROTOCOL share. */
#define TORCH_JOB "tcpstore"
