/*
 * Serves one generation's workers on this node over the launcher's link to the store. Arrivals at
 * a collective are merged; everything else is passed on at once.
 */
#pragma once

#include "link/link.h"

#define RELAY_SOCKET_PREFIX "@muster-relay-"

struct relay;

/*
 * Listens on a fresh Unix socket, for the launching user only. `joined` is the store's answer to
 * the launcher's join of `job` for `processes` workers. The link must outlive the relay.
 * Workers are given the place on a node that `joined` has, which the launcher may have corrected.
 */
muster_status relay_new(struct event_base *base, struct link *link, const char *job,
                        const Wire__Joined *joined, uint32_t processes, struct relay **relay,
                        muster_error *error);

/* Disconnects the workers and cancels their waits. Accepts NULL. */
void relay_free(struct relay *relay);

/* For the workers' MUSTER_ADDR. */
const char *relay_address(const struct relay *relay);

/* The launcher hands on these events of its link. */
void relay_noticed(struct relay *relay, const Wire__Notice *notice);
void relay_held(struct relay *relay, uint32_t ms);
void relay_pinging(struct relay *relay, Wire__Ping *ping);
void relay_broken(struct relay *relay, const muster_error *error);
