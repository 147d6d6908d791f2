/*
 * Greets the gateway at MASTER_ADDR, and tells it who owns a connection from this host. It runs on
 * every node. A greeting that fails never fails the job. ident_requester.h is the other side.
 */
#pragma once

#include "run/gateway/state.h"

enum {
    LARGEST_IDENT_FRAME = 8 * 1024
};

/* NULL without memory. */
struct ident_responder *ident_responder_new(struct gateway *gateway);

/* Accepts NULL. */
void ident_responder_free(struct ident_responder *responder);

static inline ProtobufCBinaryData ip_to_wire(const struct ip *ip)
{
    return wire_bytes(ip->bytes, sizeof ip->bytes);
}

/* Returns all zeroes if the address is malformed. */
static inline struct ip ip_from_wire(ProtobufCBinaryData wire)
{
    struct ip ip = {{0}};
    if (wire.len == sizeof ip.bytes) {
        memcpy(ip.bytes, wire.data, sizeof ip.bytes);
    }
    return ip;
}
