/**
 * Joining and leaving a job. muster.h has the rules for all functions. Include <muster/muster.h>.
 *
 * A function that takes a `group` gives the same answer through every group of a world.
 */
#ifndef MUSTER_WORLD_H
#define MUSTER_WORLD_H

#include "muster/types.h"

/**
 * Start from MUSTER_CONFIG_INIT. What is left NULL, empty or MUSTER_UNSET comes from the
 * environment variable named beside it, or else has the default shown.
 */
typedef struct muster_config {
    size_t size; /**< The size of this struct, which only grows at its end. */

    /** HOST:PORT, tls://HOST:PORT or unix:PATH, comma-separated. MUSTER_ADDR; 127.0.0.1:29600. */
    const char *addr;
    /**
     * MUSTER_JOB. The default is made from the launcher's run id, the job id of Slurm, PBS, LSF,
     * PALS or mpirun, or MASTER_ADDR and MASTER_PORT. With none of them, a standing store refuses
     * the join, so that unrelated jobs never merge.
     */
    const char *job;
    /** The job's token, from `storectl token`. MUSTER_TOKEN. */
    const char *token;
    /** A file with the token. Each reconnect reads it, so it can be renewed. MUSTER_TOKEN_FILE. */
    const char *token_file;
    /** PEM file of the authorities for a tls:// store. MUSTER_TLS_CA; the system's roots. */
    const char *tls_ca;
    /** For a store that demands a client certificate. MUSTER_TLS_CERT and MUSTER_TLS_KEY. */
    const char *tls_cert;
    const char *tls_key;

    /**
     * Ranks that give the same name form a node. MUSTER_HOST; the host name. Without a given name,
     * a node is the ranks that share a machine's network.
     */
    const char *host;
    const char *topology; /**< Labels that order hosts, like "spine1/rack7". MUSTER_TOPOLOGY. */

    /**
     * The number of processes, and this one's rank among them. They come from the first complete
     * pair of variables below, so the innermost launcher wins. MUSTER_RANK_SOURCE restricts the
     * search to one source.
     *
     *     torchcomms  TORCHCOMM_RANK        TORCHCOMM_SIZE
     *     torchrun    RANK                  WORLD_SIZE (muster-run sets these too)
     *     mpi         OMPI_COMM_WORLD_RANK  OMPI_COMM_WORLD_SIZE
     *     mpi         PMI_RANK              PMI_SIZE
     *     pals        PALS_RANKID           PALS_SIZE, MPI's size, or WORLD_SIZE
     *     slurm       SLURM_PROCID          SLURM_STEP_NUM_TASKS or SLURM_NTASKS, in a step
     *     torchrun                          WORLD_SIZE
     *
     * A launcher's rank is used only with that launcher's world size. Without a rank, the store
     * assigns one.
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

    /** A higher attempt takes over the job. MUSTER_ATTEMPT; Slurm's restart count and step. */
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
    void *context; /**< Passed to both callbacks. */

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
 * Blocks until the job's world has formed, and makes the caller one of its ranks. The config's
 * `timeout_ms` bounds the wait, and the store need not be up yet.
 *
 * From then on, a thread of the library keeps the membership alive. Several threads may each join
 * as a rank; see the config's `threads`. Under muster-run, each rank joins once.
 *
 * @param config NULL for all the defaults.
 * @param[out] world Release with muster_leave().
 * @retval MUSTER_INVALID     A setting or an environment variable is wrong, or the world size is
 *                            unknown.
 * @retval MUSTER_TIMEOUT     Other ranks did not come. The error names them.
 * @retval MUSTER_MISMATCH    Members declared different world sizes.
 * @retval MUSTER_CONFLICT    Another connected member has this rank.
 * @retval MUSTER_DENIED      The token or a certificate was not accepted. The message says why.
 * @retval MUSTER_UNAVAILABLE No store answered in time.
 */
MUSTER_API muster_status muster_join(const muster_config *config, muster_group **world,
                                     muster_error *error);

/**
 * Leaves the job in good order, and frees the world with every group, mesh and communicator made
 * from it. No other call on any of them may be running. Accepts NULL.
 *
 * It blocks until the alarm callback has returned, then as muster_comm_free() does for each
 * communicator, and then for a few seconds at most on the store. If no store answers, the rank is
 * lost when its lease ends. Collectives that still need this rank fail with MUSTER_PEER_LOST.
 */
MUSTER_API void muster_leave(muster_group *world);

/**
 * Under `muster-run --restart-scope=rank`, takes the same rank in a whole world again after a loss.
 * It blocks until the next generation has formed, whose keys start empty. Every survivor must call
 * it within the launcher's grace period, or the whole job restarts.
 *
 * No other call on the old world may be running. If no rank was lost, the call ends the generation,
 * which uses up a restart.
 *
 * @param[in,out] world On success, the old world is freed as by muster_leave() and replaced. The
 *                      new one has no alarm callback. On failure, it is unchanged.
 * @retval MUSTER_INVALID     `*world` is not a world that this process has joined.
 * @retval MUSTER_UNSUPPORTED The job does not replace ranks. The world stays usable.
 * @retval MUSTER_ABORTED     The launcher is stopping its workers. Save and exit.
 * @retval MUSTER_TIMEOUT     The generation has not formed, for example because there is no spare.
 */
MUSTER_API muster_status muster_rejoin(muster_group **world, int64_t timeout_ms,
                                       muster_error *error);

/** Returns the world that `group` was made from, which is not a new handle. Never blocks. */
MUSTER_API muster_group *muster_world(const muster_group *group);

/** Returns the job's name, which is empty if the store chose the job. Never blocks. */
MUSTER_API const char *muster_job(const muster_group *group);

/** Returns the host name with which the caller joined. Never blocks. */
MUSTER_API const char *muster_host(const muster_group *group);

/** Returns how many times the job's world has formed, counting this time. Never blocks. */
MUSTER_API int muster_generation(const muster_group *group);

/**
 * Returns whether world rank `rank` is a new process among survivors, and so has none of their
 * state. After a start or restart of the whole job, no rank is. Never blocks.
 */
MUSTER_API bool muster_is_replaced(const muster_group *group, int rank);

/** Returns the index of the caller's node among the world's nodes, from 0. Never blocks. */
MUSTER_API int muster_node_rank(const muster_group *group);

/** Returns the number of nodes in the world. Never blocks. */
MUSTER_API int muster_node_count(const muster_group *group);

/**
 * Returns the caller's index among the ranks of its node. The launcher's value, such as LOCAL_RANK,
 * wins over the store's count. Never blocks.
 */
MUSTER_API int muster_local_rank(const muster_group *group);

/** Returns the number of ranks on the caller's node. Never blocks. */
MUSTER_API int muster_local_size(const muster_group *group);

#endif
