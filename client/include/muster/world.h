/** Joining and leaving a job. Include <muster/muster.h>. */
#ifndef MUSTER_WORLD_H
#define MUSTER_WORLD_H

#include "muster/types.h"

/**
 * Start from MUSTER_CONFIG_INIT. What is left NULL, empty or MUSTER_UNSET comes from the
 * environment variable named beside it, or else has the default shown.
 */
typedef struct muster_config {
    size_t size; /**< Of this struct, which only grows at its end. */

    /** HOST:PORT, tls://HOST:PORT or unix:PATH, comma-separated. MUSTER_ADDR; 127.0.0.1:29600. */
    const char *addr;
    /**
     * MUSTER_JOB; else a name made from the launcher's run id, the scheduler's job id, or
     * MASTER_ADDR and MASTER_PORT. With none of them, only a launcher's private store accepts.
     */
    const char *job;
    /** The job's, from `storectl token`. MUSTER_TOKEN. */
    const char *token;
    /** In place of `token`. Each reconnect reads it, so it can be renewed. MUSTER_TOKEN_FILE. */
    const char *token_file;
    /** PEM file of who may vouch for a tls:// store. MUSTER_TLS_CA; the system's roots. */
    const char *tls_ca;
    /** For a store that demands a client certificate. MUSTER_TLS_CERT and MUSTER_TLS_KEY. */
    const char *tls_cert;
    const char *tls_key;

    const char *host;     /**< Ranks on one host are neighbours. MUSTER_HOST; the host name. */
    const char *topology; /**< Such as "spine1/rack7"; orders hosts. MUSTER_TOPOLOGY. */

    /**
     * The number of processes, and this one's place among them. They come from the innermost of
     * muster-run, torchrun, Open MPI, PMI, PALS and a Slurm step, or from the one that
     * MUSTER_RANK_SOURCE names. A launcher's rank is used only with the launcher's own world size.
     * Without a rank, the store assigns one.
     */
    int world_size;
    int rank;
    int node_rank; /**< Pins this host's place among the hosts, where `rank` is not given. */

    /**
     * For several ranks in each process: every thread joins with the same `threads` and its own
     * `thread`. It gets rank `rank * threads + thread` in a world of `world_size * threads`.
     */
    int threads;
    int thread;

    /** A greater one takes the job over. MUSTER_ATTEMPT; Slurm's restart count and step. */
    int64_t attempt;
    /** How long this member may be silent before it is lost. MUSTER_LEASE; 10 s. */
    int64_t lease_ms;
    /** For joining, and for MUSTER_DEFAULT_TIMEOUT. MUSTER_TIMEOUT; 10 min. */
    int64_t timeout_ms;

    /**
     * If set, a waiting thread calls it about ten times a second. When it returns true, the
     * call ends with MUSTER_INTERRUPTED; a collective then fails for the other members too.
     */
    bool (*interrupted)(void *context);
    void *context; /**< For both callbacks. */

    /**
     * If set, a thread that is joining or connecting calls it when it has had no store for three
     * seconds, and then twice a minute, while it goes on trying. `why` names the address and the
     * cause, for people, and lasts for the call.
     */
    void (*unreachable)(void *context, const char *why);
} muster_config;

#define MUSTER_CONFIG_INIT                                                                         \
    {                                                                                              \
        sizeof(muster_config), NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, MUSTER_UNSET, \
            MUSTER_UNSET, MUSTER_UNSET, MUSTER_UNSET, MUSTER_UNSET, MUSTER_UNSET, MUSTER_UNSET,    \
            MUSTER_UNSET, NULL, NULL, NULL                                                         \
    }

/**
 * Blocks until the job's world has formed, and makes the caller one of its ranks. A thread of the
 * library keeps the membership alive from then on. The store need not be up yet.
 *
 * @param config NULL for all the defaults.
 * @param[out] world Release with muster_leave().
 * @retval MUSTER_TIMEOUT  Others did not come; the error names the missing ranks.
 * @retval MUSTER_MISMATCH Members declared different world sizes.
 * @retval MUSTER_CONFLICT Another connected member has this rank.
 * @retval MUSTER_DENIED   The token or a certificate was not accepted; the message says why.
 */
MUSTER_API muster_status muster_join(const muster_config *config, muster_group **world,
                                     muster_error *error);

/**
 * Leaves the job in good order, and frees the world with every group, mesh and communicator made
 * from it. No other call on any of them may be running. Accepts NULL.
 *
 * Collectives that still need this rank fail with MUSTER_PEER_LOST. If no store answers within a
 * few seconds, the call returns anyway and the rank is lost when its lease ends.
 */
MUSTER_API void muster_leave(muster_group *world);

/**
 * Under `muster-run --restart-scope=rank`, takes the same rank in a whole world again after a loss.
 * Every survivor calls it within the launcher's grace period, or the whole job restarts. It blocks
 * until the next generation has formed, whose keys start empty.
 *
 * No other call on the old world may be running. If no rank was lost, the call ends the generation,
 * which spends a restart.
 *
 * @param[in,out] world On success it is replaced, and the old one is freed as by muster_leave().
 * @retval MUSTER_UNSUPPORTED The job does not replace ranks. The world stays usable.
 * @retval MUSTER_ABORTED     The launcher is stopping its workers. Save and exit.
 * @retval MUSTER_TIMEOUT     The generation has not formed, as for want of a spare.
 */
MUSTER_API muster_status muster_rejoin(muster_group **world, int64_t timeout_ms,
                                       muster_error *error);

/* These facts are the same through every group of a world. They never block or fail. */

MUSTER_API muster_group *muster_world(const muster_group *group);
/** Empty if the store chose the job. */
MUSTER_API const char *muster_job(const muster_group *group);
MUSTER_API const char *muster_host(const muster_group *group);
/** Counts the formings of the job's world, from 1. */
MUSTER_API int muster_generation(const muster_group *group);
/**
 * Whether `rank` of the world is a new process among survivors, and has none of their state. After
 * a start or restart of the whole job, no rank is.
 */
MUSTER_API bool muster_is_replaced(const muster_group *group, int rank);
MUSTER_API int muster_node_rank(const muster_group *group);
MUSTER_API int muster_node_count(const muster_group *group);
/** The caller's place among the ranks of its node, and their number. */
MUSTER_API int muster_local_rank(const muster_group *group);
MUSTER_API int muster_local_size(const muster_group *group);

#endif
