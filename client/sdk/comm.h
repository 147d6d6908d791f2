/* The inside of a muster_comm, and what meshes need of communicators. */
#pragma once

#include "backends/engine.h"
#include "layout/mesh_plan.h"
#include "sdk/group_watchdog.h"
#include "sdk/store_oob.h"

enum {
    NO_PEER = -1,
    ABORT_TIMEOUT_MS = 5 * 1000
};

struct muster_comm {
    struct resource resource; /* Links it into the resources of `owner`. */
    muster_group *group;
    /*
     * Usually `group`. For a pair, the group that `peer` is a rank of, and the pair owns `group`.
     */
    muster_group *owner;
    int peer;
    struct engine *engine;
    struct comm_options options; /* With the backend filled in, for those that inherit it. */
    struct store_oob channel;    /* Has no group until the members have agreed to open. */
    uint64_t opened_ns;
    struct list in_world;
    uint64_t alarms_before; /* How many alarms the world had had when it was made. */
};

/* Applies the environment and the defaults. */
muster_status comm_read_config(const muster_group *group, const muster_comm_config *config,
                               struct comm_options *options, muster_error *error);

/* Prepares a communicator, which muster_comm_free() accepts at any stage. */
muster_status comm_new(muster_group *group, const struct comm_options *options, muster_comm **comm,
                       muster_error *error);

/*
 * Sets up the out-of-band channel. `nonce` names the bootstrap, and `number` the communicator in
 * it.
 */
void comm_set_channel(muster_comm *comm, uint64_t nonce, uint32_t number);

/* Hands an opened communicator to its owner, which caches it. */
void comm_keep(muster_comm *comm);

/* Opens a communicator for all of `group`, without looking for one or keeping it. */
muster_status comm_open_fresh(muster_group *group, const struct comm_options *options,
                              uint64_t deadline_ms, muster_comm **comm, muster_error *error);

/*
 * Returns the oldest working communicator of this peer and backend, or else an aborted one, or
 * NULL. A NULL backend matches any.
 */
muster_comm *comm_find(muster_group *owner, int peer, const struct backend *backend);

/* These work on all the communicators of `owner`, pairs included. */
muster_comm *comm_newest(muster_group *owner);
void comm_abort_all(muster_group *owner);
void comm_await_all(muster_group *owner, uint64_t deadline_ms);

/* These refuse NULL, and a handle that a forked child inherited. */
muster_status comm_group_usable(muster_group *group, muster_error *error);
muster_status comm_usable(const muster_comm *comm, muster_error *error);
