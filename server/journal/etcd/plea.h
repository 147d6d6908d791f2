/*
 * How a leader learns that clients cannot reach it. A standby that hears clients says so in etcd,
 * and sends them on. If none of them turns up at the leader, nor anyone else, that steps down.
 */
#pragma once

#include "server/journal/etcd/election.h"

/* Start one with `= {0}`. */
struct pleas {
    uint64_t made_ms; /* Of a standby. */

    /* Of a leader. */
    uint64_t revision;
    uint64_t seen_ms; /* The first that no client has followed, or 0. */
};

/* For a standby, with each survey. `silent_ms` is the time since this store heard a client. */
void pleas_make(struct pleas *pleas, struct gateway *gateway, const struct survey *survey,
                const char *address, uint64_t silent_ms);

/* For a leader, with each regular survey: whether it should step down. */
bool pleas_prevail(struct pleas *pleas, const struct gateway *gateway, const struct survey *survey,
                   uint64_t silent_ms);
