/*
 * Makes a leader that clients cannot reach step down. A standby that hears clients redirects them,
 * and writes a request to etcd. If the leader sees the request but still hears no client, it
 * resigns.
 */
#pragma once

#include "server/journal/etcd/election.h"

/* Start one with `= {0}`. */
struct step_down {
    uint64_t requested_ms; /* On a standby: when it last wrote a request. */

    /* On a leader: the revision of the latest request that it has seen. */
    uint64_t revision;
    uint64_t seen_ms; /* When it first saw a request that no client has followed, or 0. */
};

/*
 * A standby calls this after each read of `meta`. `silent_ms` is the time since it heard a client.
 */
void step_down_request(struct step_down *step_down, struct etcd_client *client,
                       const struct etcd_meta *meta, const char *address, uint64_t silent_ms);

/* A leader calls this after each periodic read of `meta`, to learn whether it should resign. */
bool step_down_is_due(struct step_down *step_down, const struct etcd_client *client,
                      const struct etcd_meta *meta, uint64_t silent_ms);
