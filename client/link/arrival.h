/*
 * Merges the arrivals of several ranks at one collective into one request. All of them can then
 * be given the same reply.
 */
#pragma once

#include "proto/message.h"

/* Start one with `= {0}`. `request` is ready to send once something has been added. */
struct arrivals {
    Wire__Request request;
    Wire__Arrive arrive;
    size_t bytes; /* Of payloads. */
    struct arena arena;
    size_t capacities[6];
};

/* Whether `request`, an Arrive, is for the same collective and for other ranks. */
bool arrivals_accept(const struct arrivals *arrivals, const Wire__Request *request);

/* Copies what it needs. After a failure, for lack of memory, the set can only be freed. */
bool arrivals_add(struct arrivals *arrivals, const Wire__Request *request);

void arrivals_free(struct arrivals *arrivals);
