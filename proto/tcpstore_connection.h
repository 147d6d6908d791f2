/*
 * Serves one TCPStore client from a store that speaks Muster's protocol.
 *
 * TCPStore has no request ids, so replies must keep the order of their requests: one request that
 * has a reply is at the store at a time, while writes, which have none, go ahead without waiting.
 * It has no error replies either, so any failure closes the connection.
 */
#pragma once

#include <event2/event.h>

#include "proto/message.h"
#include "proto/tcpstore.h"

struct tcpstore_connection;

struct tcpstore_handlers {
    /*
     * Passes `request`, the translation of `origin`, to the store, where requests must take effect
     * in order. The owner may fill in the keyspace and asker. False without memory.
     */
    bool (*send)(void *owner, Wire__Request *request, const struct tcpstore_request *origin);
    /* Ends the wait of request `id`. Its reply is no longer wanted, but harmless. */
    void (*cancel)(void *owner, uint64_t id);
    /* Optional. The client says which process it is. */
    void (*pinged)(void *owner, uint32_t pid);
    /* `why` is NULL if the client hung up. The owner must free the connection, and only here. */
    void (*closed)(void *owner, const char *why);
};

struct tcpstore_limits {
    size_t request_bytes;
    uint32_t stall_ms; /* For a client that sends no greeting or takes no reply. 0 is for ever. */
};

/* Takes ownership of `fd`, even on failure. */
struct tcpstore_connection *tcpstore_connection_new(struct event_base *base, int fd,
                                                    struct tcpstore_limits limits,
                                                    const struct tcpstore_handlers *handlers,
                                                    void *owner);

/* Cancels a wait. From no handler but `closed`. Accepts NULL. */
void tcpstore_connection_free(struct tcpstore_connection *connection);

/* Takes the store's reply to request `id`, even from within `send`. It calls no handler. */
void tcpstore_connection_answer(struct tcpstore_connection *connection, uint64_t id,
                                const Wire__Reply *reply);

/* Reads what the client has sent without waiting for the loop, so `closed` may run. */
void tcpstore_connection_catch_up(struct tcpstore_connection *connection);
