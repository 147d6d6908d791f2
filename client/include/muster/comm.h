/**
 * Communicators: a group made ready for a collective library. Include <muster/muster.h>.
 *
 * A library's init is entered only after the store has seen every member arrive, so the calls
 * that open a communicator fail as the collectives in group.h do, and also with:
 *
 * - MUSTER_UNSUPPORTED: the library or the device is missing. The peers get MUSTER_PEER_FAILED.
 * - MUSTER_CONFLICT: two ranks chose one GPU; the error names them.
 * - MUSTER_BACKEND_FAILED: the library failed.
 *
 * An init that is under way is given up when its deadline passes, a member is lost or fails, or
 * the job is aborted.
 */
#ifndef MUSTER_COMM_H
#define MUSTER_COMM_H

#include "muster/types.h"

typedef struct muster_comm muster_comm;

/* What ncclComm_t, onecclComm_t, ucc_team_h and ucc_context_h point to. */
struct ncclComm;
struct onecclComm;
struct ucc_team;
struct ucc_context;

/** Start from MUSTER_COMM_CONFIG_INIT. */
typedef struct muster_comm_config {
    size_t size; /**< Of this struct, which only grows at its end. */

    /**
     * "nccl", "xccl", "ucc", "store", or "auto" for the first of those that can run here. With a
     * GPU for each rank of the node, or a driver that fails, "auto" fails rather than use the CPU.
     * Members must end up with the same one. MUSTER_BACKEND; "auto".
     */
    const char *backend;
    /**
     * The GPU, which becomes the calling thread's current one. By default it is the only one that
     * is visible, or else the local rank.
     */
    int device;
    /**
     * NCCL only. A blocking handle, the default, suits all existing NCCL code, but NCCL cannot stop
     * its init: giving that up leaves a thread behind. A non-blocking one's init can be stopped,
     * but your own calls on it may return ncclInProgress, which common check macros treat as fatal.
     */
    bool nonblocking;
    /** NCCL only. A larger group spreads its init over one id for this many ranks. 128. */
    int ranks_per_id;
    /**
     * NCCL only. An ncclConfig_t to pass on, but for its `blocking` field. It is copied, but its
     * strings are not: they must outlive the communicator and those that inherit from it.
     */
    const void *nccl_config;
} muster_comm_config;

#define MUSTER_COMM_CONFIG_INIT                                                                    \
    {                                                                                              \
        sizeof(muster_comm_config), NULL, MUSTER_UNSET, false, MUSTER_UNSET, NULL                  \
    }

/**
 * Opens a communicator for a group, from a fresh id. Every member calls it, and members open
 * their communicators in one order. Ranks in it are ranks of the group.
 *
 * A group keeps one for each backend: until that is freed or aborted, asking again returns the same
 * handle at once. "auto" is content with any.
 *
 * @param config NULL for all the defaults.
 * @param[out] comm Freed with the group, or earlier by muster_comm_free().
 */
MUSTER_API muster_status muster_comm_open(muster_group *group, const muster_comm_config *config,
                                          int64_t timeout_ms, muster_comm **comm,
                                          muster_error *error);

/**
 * Like muster_comm_open(), for the caller and `peer` alone, who are the only ones to call. The
 * lower of the two is rank 0 in it and the other rank 1. It serves both directions. A rank that
 * names itself gets a communicator of one.
 */
MUSTER_API muster_status muster_comm_pair(muster_group *group, int peer,
                                          const muster_comm_config *config, int64_t timeout_ms,
                                          muster_comm **comm, muster_error *error);

/**
 * Like muster_comm_open() on `child`, but asks for the library's own split (ncclCommSplit(),
 * onecclCommSplit()), which can be quicker. Every member of `parent` calls it, with `parent` idle.
 * Unless all of them have such a split, the children get fresh ids. They inherit the config.
 * A failure inside the library aborts `parent`.
 *
 * @param child The caller's group from a split of `parent`'s group, or NULL if it got none.
 * @param[out] comm NULL if `child` is.
 * @retval MUSTER_MISMATCH A member of `child` passed another group, or none.
 */
MUSTER_API muster_status muster_comm_split(muster_comm *parent, muster_group *child,
                                           int64_t timeout_ms, muster_comm **comm,
                                           muster_error *error);

/**
 * Replaces `parent` after a loss. Only the survivors call. It uses ncclCommShrink() if that works
 * for all of them, and otherwise a fresh id, as when one has aborted `parent` already. The config
 * is inherited. `parent` ends up aborted.
 *
 * @param survivors From muster_shrink() on `parent`'s group.
 */
MUSTER_API muster_status muster_comm_shrink(muster_comm *parent, muster_group *survivors,
                                            int64_t timeout_ms, muster_comm **comm,
                                            muster_error *error);

/**
 * Stops the communicator's work, waiting 5 s at most. Call it from any thread, such as
 * muster_on_alarm()'s, to release a trainer that is stuck. Every survivor should. Operations then
 * fail with MUSTER_ABORTED. `comm` itself stays valid. Accepts NULL.
 *
 * An NCCL handle that you have taken is revoked: calls on it fail, and it is freed only by
 * muster_comm_free(), before which you must destroy the CUDA graphs that captured it. NCCL
 * before 2.28.7 can stop work only by freeing the handle. There, this frees a blocking handle only
 * on the one thread that took it, and otherwise leaves the work running. It frees a non-blocking
 * one on any thread, so no other may be calling NCCL with it.
 */
MUSTER_API void muster_comm_abort(muster_comm *comm);

/**
 * Lets pending work finish, unless a member is lost. With NCCL that is all work on the GPU. It may
 * wait for the other members to free theirs, so keep to one order; the wait is 30 s at most. Unless
 * it was aborted, a handle that a live CUDA graph has captured is released later, with the graph.
 * Accepts NULL.
 */
MUSTER_API void muster_comm_free(muster_comm *comm);

/* These never block or fail. */
MUSTER_API muster_group *muster_comm_group(const muster_comm *comm);
/** "nccl", "xccl", "ucc" or "store". */
MUSTER_API const char *muster_comm_backend(const muster_comm *comm);
/** -1 on the CPU. */
MUSTER_API int muster_comm_device(const muster_comm *comm);

/**
 * The library's own handle, which stays Muster's to destroy. NULL for NULL or for another backend,
 * which "auto" takes where there is no GPU: a program that needs one library names it as `backend`.
 */
MUSTER_API struct ncclComm *muster_comm_nccl(const muster_comm *comm);
MUSTER_API struct onecclComm *muster_comm_xccl(const muster_comm *comm);
MUSTER_API struct ucc_team *muster_comm_ucc_team(const muster_comm *comm);
MUSTER_API struct ucc_context *muster_comm_ucc_context(const muster_comm *comm);

/*
 * Operations that are the same on every backend. They take host memory, copy it, and block until
 * the result is there, so bulk traffic belongs on the native handle. Members call them in one
 * order with matching sizes, one at a time on a communicator. Input and output may overlap.
 *
 * MUSTER_INVALID and MUSTER_UNSUPPORTED change nothing. After any other failure, such as
 * MUSTER_TIMEOUT or MUSTER_PEER_LOST, the communicator is aborted.
 */

typedef enum muster_type {
    MUSTER_INT32 = 0,
    MUSTER_INT64 = 1,
    MUSTER_FLOAT32 = 2,
    MUSTER_FLOAT64 = 3
} muster_type;

typedef enum muster_reduction {
    MUSTER_SUM = 0,
    MUSTER_PRODUCT = 1,
    MUSTER_MAX = 2,
    MUSTER_MIN = 3
} muster_reduction;

/** `count` is in elements. Every `size` below is in bytes. */
MUSTER_API muster_status muster_comm_allreduce(muster_comm *comm, const void *input, void *output,
                                               size_t count, muster_type type,
                                               muster_reduction reduction, int64_t timeout_ms,
                                               muster_error *error);

MUSTER_API muster_status muster_comm_broadcast(muster_comm *comm, void *data, size_t size, int root,
                                               int64_t timeout_ms, muster_error *error);

/** @param output Room for `size` bytes from each member. */
MUSTER_API muster_status muster_comm_allgather(muster_comm *comm, const void *input, void *output,
                                               size_t size, int64_t timeout_ms,
                                               muster_error *error);

/** A send may block until `peer` receives. Messages between two ranks keep their order. */
MUSTER_API muster_status muster_comm_send(muster_comm *comm, const void *data, size_t size,
                                          int peer, int64_t timeout_ms, muster_error *error);
MUSTER_API muster_status muster_comm_receive(muster_comm *comm, void *data, size_t size, int peer,
                                             int64_t timeout_ms, muster_error *error);

typedef struct muster_transfer {
    bool send; /**< Or else receive. */
    int peer;
    void *data;
    size_t size;
} muster_transfer;

/**
 * Runs sends and receives together, so that a ring or a swap cannot deadlock. Each peer must make
 * its side of them in one batch too, or NCCL fails or hangs. A send to the caller itself needs its
 * receive in the same batch.
 */
MUSTER_API muster_status muster_comm_batch(muster_comm *comm, const muster_transfer *transfers,
                                           size_t count, int64_t timeout_ms, muster_error *error);

/**
 * Proves that the library connects the group's members, in their order, and sums correctly.
 * Every member calls it.
 *
 * @retval MUSTER_BACKEND_FAILED A result was wrong.
 */
MUSTER_API muster_status muster_comm_check(muster_comm *comm, int64_t timeout_ms,
                                           muster_error *error);

#endif
