/* Merges the arrivals of several ranks at one collective into one request. */
#pragma once

#include "proto/message.h"

/* Start one with `= {0}`, and do not move it. `request` is ready once something has been added. */
struct arrivals {
    Wire__Request request;
    Wire__Arrive arrive;
    size_t bytes; /* The total size of the payloads. */
    struct arena arena;
    size_t capacities[6];
};

/* Whether `request`, an Arrive, has the same group and name as those held. */
bool arrivals_match(const struct arrivals *arrivals, const Wire__Request *request);

/* Whether `request` can be merged with them: it has the same terms, other ranks, and is small. */
bool arrivals_accept(const struct arrivals *arrivals, const Wire__Request *request);

/*
 * Merges in a copy of `request`. Returns false without memory, and the set can then only be freed.
 */
bool arrivals_add(struct arrivals *arrivals, const Wire__Request *request);

void arrivals_free(struct arrivals *arrivals);

/* The value that an exchange's reply has for `slot`, or NULL. */
const ProtobufCBinaryData *reply_slot(const Wire__Reply *reply, uint32_t slot);
