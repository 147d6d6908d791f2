/*
 * The node's gateway serves one generation's workers over the launcher's link to the store. It has
 * a codec for each protocol that they speak: Muster's own, PyTorch's TCPStore, PMI-1 and PMIx.
 */
#pragma once

#include <sys/types.h>

#include "link/link.h"
#include "run/mpi/plan.h"
#include "run/store/master.h"

struct gateway;

/* A failure that ends an MPI job although no worker has exited with an error. */
struct mpi_failure {
    uint32_t local_rank;
    /* The ranks at fault, if that is not the worker at `local_rank`. */
    const Wire__Ranks *culprits;
    const char *cause;  /* The words that follow the rank in a sentence. */
    const char *detail; /* If NULL, the worker's last lines are used. */
    uint32_t exit_code; /* 0 if none was given. */
};

/* Everything that the config points to must outlive the gateway. */
struct gateway_config {
    struct event_base *base;
    struct link *link;
    const char *job, *run_id; /* The job's name at the store, and the name that workers see. */
    uint32_t processes;       /* The number of workers on this node. */
    uint32_t launchers;       /* The number of launchers in the generation. */
    /*
     * The store's answer to the launcher's join. Workers get their local and node ranks from it,
     * which the launcher may have corrected.
     */
    const Wire__Joined *joined;
    struct master *master;       /* The store has chosen it. The gateway takes over its sockets. */
    struct event *changed;       /* Made active when gateway_is_needed() may have become false. */
    struct gateway *predecessor; /* If not NULL, the new gateway takes over its address. */
    /* With --restart-scope=rank: a worker has begun or ceased to wait for the next generation. */
    void (*rejoins_changed)(void *owner);
    const struct mpi_plan *mpi; /* NULL unless the workers are MPI's. */
    const char *scratch;        /* The launcher's private folder. */
    void (*mpi_failed)(void *owner, const struct mpi_failure *failure);
    void (*mpi_logged)(void *owner, uint32_t local_rank, struct span message);
    void *owner;
};

/* NULL, with `why`, on failure. */
struct gateway *gateway_new(const struct gateway_config *config, struct text *why);

/* Disconnects the workers and cancels their waits. Accepts NULL. */
void gateway_free(struct gateway *gateway);

/* Returns whether this gateway serves MASTER_ADDR, and other nodes' workers may still use it. */
bool gateway_is_needed(struct gateway *gateway);

/* Returns the value for the workers' MUSTER_ADDR. */
const char *gateway_address(const struct gateway *gateway);

/* The loopback port at which the hook finds PyTorch's store. 0 with --master=rank0. */
uint16_t gateway_port(const struct gateway *gateway);

/* Connections from `pid` and its descendants are that worker's from now on. */
void gateway_worker_started(struct gateway *gateway, uint32_t local_rank, pid_t pid);

/* The RANK of the worker that a process belongs to, or -1. */
int64_t gateway_find_worker(const struct gateway *gateway, pid_t pid);

/*
 * Call this before telling the store of the exit. PyTorch does not wait for its writes, so a
 * worker's last ones may still be unread, and this passes them on.
 */
void gateway_worker_exited(struct gateway *gateway, uint32_t local_rank);

/* Returns whether MPI's rules count a worker's exit with code 0 as a failure, and fills it in. */
bool gateway_mpi_exit_is_failure(const struct gateway *gateway, uint32_t local_rank,
                                 struct mpi_failure *failure);

/*
 * Ends the workers' world with the latest notice, closes PyTorch's store, and holds every join from
 * now on. Freeing the gateway tells those workers to join its successor.
 */
void gateway_end_world(struct gateway *gateway);

/* Fails every waiting and future join, so that workers that are being stopped can save and exit. */
void gateway_refuse_rejoins(struct gateway *gateway);

/* Whether a worker has taken a rank in this generation. */
bool gateway_has_joined(const struct gateway *gateway, uint32_t local_rank);

enum rejoin_state {
    REJOIN_NONE,
    REJOIN_AS_NEWCOMER, /* It has not been in a world yet. */
    REJOIN_AS_SURVIVOR,
};

/* Whether all the ranks of a worker wait for the next generation. */
enum rejoin_state gateway_rejoin_state(const struct gateway *gateway, uint32_t local_rank);

/* Whether the latest notice blames a worker. */
bool gateway_is_culprit(struct gateway *gateway, uint32_t local_rank);

/* The launcher hands on these events of its link. */
void gateway_noticed(struct gateway *gateway, const Wire__Notice *notice);
void gateway_held(struct gateway *gateway, uint32_t ms);
void gateway_pinging(struct gateway *gateway, Wire__Ping *ping);
void gateway_broken(struct gateway *gateway, const muster_error *error);
