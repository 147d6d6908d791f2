/* One rank's membership of a job: what all the groups of a world share. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "sdk/group.h"
#include "sdk/health.h"
#include "sdk/io_thread.h"
#include "sdk/settings.h"

struct muster_keys {
    struct io_thread *io;
    uint64_t generation; /* 0 for the job's keys. */
    int32_t asker;       /* The world rank, or -1. */
    uint32_t timeout_ms;
    bool standalone;
};

struct world {
    muster_group group;
    struct io_thread *io;
    uint64_t generation;
    uint32_t timeout_ms;
    char *job, *host;
    int number, node_rank, node_count, local_rank, local_size;
    /*
     * The local rank and size by the store's count. Unlike LOCAL_RANK, this cannot repeat on a
     * host.
     */
    uint32_t host_rank, host_size;
    struct ranks replaced; /* The replaced processes, which may each have several ranks. */
    bool may_rejoin;
    muster_config config; /* The config to rejoin with. The world owns its strings. */
    char *addr;
    bool must_ask_again; /* The store answered the join by asking for another. */
    muster_keys generation_keys, job_keys;

    pthread_mutex_t lock;
    struct list groups;         /* The groups that the store holds, oldest first. */
    pthread_mutex_t comms_lock; /* Taken before `lock`, and may be held while the store is asked. */
    struct list comms;          /* The open communicators of all groups. */
    bool leaving;
    atomic_bool
        /* A free has waited for its peers in vain, so later frees do not wait. */
        skip_closing_barrier;

    struct health health;
    _Atomic uint64_t progress;
    uint64_t progress_reported; /* Only the I/O thread uses it. */
};

/* A request of this world's generation. */
Wire__Request world_request(const struct world *world, Wire__Request__OpCase op,
                            uint32_t timeout_ms);

/* The generation's keys, on which calls that take no timeout end at `deadline_ms`. */
muster_keys group_keys_until(muster_group *group, uint64_t deadline_ms);

/* What group.c offers to the rest of the SDK proper. */

void group_init(muster_group *group, struct world *world, enum group_origin origin, uint32_t rank,
                uint32_t size);
void group_release_resources(muster_group *group);

/* Makes the caller's handle for a group that the store has made. NULL without memory. */
muster_group *group_new_stored(struct world *world, enum group_origin origin, const char *name,
                               uint64_t id, uint32_t rank, uint32_t size);
