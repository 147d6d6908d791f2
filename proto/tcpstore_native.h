/* What each TCPStore operation means in Muster's own protocol. */
#pragma once

#include "proto/message.h"
#include "proto/tcpstore.h"

/* A native request with room for its operation. It points into itself, so it cannot be moved. */
struct tcpstore_native {
    Wire__Request request;
    union {
        Wire__Set set;
        Wire__Get get;
        Wire__Keys keys;
        Wire__Key key;
        Wire__Pair pair;
        Wire__Add add;
        Wire__CompareSet compare_set;
        Wire__List list;
        Wire__Meet meet;
    };
};

/*
 * Borrows the keys and values of `request`, and leaves the id and keyspace to the caller. False
 * for VALIDATE, PING and CANCEL_WAIT, which concern the connection and not the store.
 */
bool tcpstore_to_native(const struct tcpstore_request *request, struct tcpstore_native *native);

/*
 * Borrows from `native` and `expected`, which is the value that a COMPARE_SET expected. False if
 * the operation failed, for which TCPStore has no reply.
 */
bool tcpstore_from_native(enum tcpstore_op op, const ProtobufCBinaryData *expected,
                          const Wire__Reply *native, struct tcpstore_reply *reply);
