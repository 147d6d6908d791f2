/*
 * Serves one TCPStore client from a store that speaks Muster's protocol.
 *
 * TCPStore has no request ids, so replies must keep the order of their requests: one request that
 * has a reply is at the store at a time, while writes, which have none, go ahead without waiting.
 * It has no error replies either, so any failure closes the connection.
 */
#pragma once

#include "proto/message.h"
#include "proto/stream.h"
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
    /* Optional. The client has given up on its wait, which `cancel` is about to end. */
    void (*timed_out)(void *owner);
    /* Both optional. The client has sent its VALIDATE, or a PING with its process id. */
    void (*greeted)(void *owner);
    void (*pinged)(void *owner, uint32_t pid);
    /* The owner must close the stream. Of the handlers, only this one may free the connection. */
    void (*failed)(void *owner, const char *why);
};

/* Writes to `stream` and pauses it, but leaves its events to the owner. NULL without memory. */
struct tcpstore_connection *tcpstore_connection_new(struct event_base *base, struct stream *stream,
                                                    size_t max_request_size,
                                                    const struct tcpstore_handlers *handlers,
                                                    void *owner);

/*
 * Frees the connection and cancels its wait. It first passes on the requests that are still queued,
 * since a client regards a write as done once it is sent. It leaves the stream alone. Accepts NULL.
 */
void tcpstore_connection_free(struct tcpstore_connection *connection);

/* Takes input from the stream. False if the connection has failed, and so may be gone. */
bool tcpstore_connection_receive(struct tcpstore_connection *connection, const uint8_t *data,
                                 size_t size);

/* The bytes of input that it holds, and whether the client has yet to finish a request. */
size_t tcpstore_connection_held(const struct tcpstore_connection *connection);
bool tcpstore_connection_is_owed(const struct tcpstore_connection *connection);

/* Stops or resumes serving further requests. It calls no handler. */
void tcpstore_connection_hold(struct tcpstore_connection *connection, bool held);

/* Takes the store's reply to request `id`, even from within `send`. It calls no handler. */
void tcpstore_connection_answer(struct tcpstore_connection *connection, uint64_t id,
                                const Wire__Reply *reply);
