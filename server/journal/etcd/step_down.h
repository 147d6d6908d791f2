/*
 * How a leader learns that clients cannot reach it. A standby that hears clients says so in etcd,
 * and sends them on. If none of them turns up at the leader, nor anyone else, that steps down.
 */
#pragma once

#include "server/journal/etcd/election.h"

/* Start one with `= {0}`. */
struct step_down {
    uint64_t requested_ms; /* Of a standby. */

    /* Of a leader. */
    uint64_t revision;
    uint64_t seen_ms; /* The first that no client has followed, or 0. */
};

/* For a standby, with each survey. `silent_ms` is the time since this store heard a client. */
void step_down_request(struct step_down *step_down, struct etcd_client *client,
                       const struct etcd_meta *meta, const char *address, uint64_t silent_ms);

/* For a leader, with each regular survey: whether it should step down. */
bool step_down_is_due(struct step_down *step_down, const struct etcd_client *client,
                      const struct etcd_meta *meta, uint64_t silent_ms);
