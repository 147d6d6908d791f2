/**
 * Communicators: a group made ready for a collective library. muster.h has the rules for all
 * functions. Include <muster/muster.h>.
 *
 * Muster loads the library with dlopen(), and shares a copy that the process has loaded already:
 *
 * - "nccl": libnccl.so.2 of 2.14 or newer, with libcudart.so 11 to 13. Muster reads NCCL's settings
 *   as NCCL does: from the environment, then NCCL_CONF_FILE or ~/.nccl.conf, then /etc/nccl.conf.
 * - "xccl": libccl.so.2, the C API of oneCCL 2021.17 or newer. A process can hold only one rank,
 *   and must open its communicators one at a time.
 * - "ucc": libucc.so.1 of 1.2 or newer, on host memory.
 * - "store": no library. Every rank's data goes through the store to every rank, so it is only for
 *   trying things out.
 *
 * A library's init is entered only after the store has seen every member arrive. So the calls that
 * open a communicator fail as the collectives in group.h do, and also with these statuses:
 *
 * - MUSTER_INVALID: the group is NULL, the config is wrong, or NCCL_COMM_ID is set.
 * - MUSTER_UNSUPPORTED: the library or the device is missing. The peers get MUSTER_PEER_FAILED.
 * - MUSTER_MISMATCH: members ended up with different backends.
 * - MUSTER_CONFLICT: two ranks of a node chose one GPU, and the error names them. NCCL may share
 *   one between ranks that differ in NCCL_HOSTID, or with NCCL_MULTI_RANK_GPU_ENABLE.
 * - MUSTER_BACKEND_FAILED: the library failed, and the message quotes it.
 *
 * An init that is under way is given up when its deadline passes, a member is lost or fails, or the
 * job is aborted.
 */
#ifndef MUSTER_COMM_H
#define MUSTER_COMM_H

#include "muster/types.h"

/** A group's communicator in one collective library. */
typedef struct muster_comm muster_comm;

/* What ncclComm_t, onecclComm_t, ucc_team_h and ucc_context_h point to. */
struct ncclComm;
struct onecclComm;
struct ucc_team;
struct ucc_context;

/** Start from MUSTER_COMM_CONFIG_INIT. */
typedef struct muster_comm_config {
    size_t size; /**< The size of this struct, which only grows at its end. */

    /**
     * "nccl", "xccl", "ucc", "store" or "auto". The default is MUSTER_BACKEND, or else "auto". All
     * members must end up with the same backend.
     *
     * "auto" takes the first of the four that can run. It fails instead of using the CPU if the
     * node has a GPU for each rank, or a GPU driver that fails while CUDA_VISIBLE_DEVICES is not
     * empty. AMD's GPUs have no backend, and integrated graphics do not count.
     */
    const char *backend;
    /**
     * The GPU, which becomes the calling thread's current one. The default is the only visible GPU,
     * or else the one numbered like the local rank. GPUs that CUDA_VISIBLE_DEVICES or
     * NVIDIA_VISIBLE_DEVICES chose count as the rank's own, however few they are. With NCCL it then
     * takes its local rank modulo their number.
     */
    int device;
    /**
     * NCCL only. The default, a blocking handle, suits all existing NCCL code. But NCCL cannot stop
     * a blocking init, so one that is given up leaves a thread behind. A non-blocking init can be
     * stopped, but your own calls on the handle may return ncclInProgress, which common check
     * macros treat as fatal. NCCL_COMM_BLOCKING overrides this field.
     */
    bool nonblocking;
    /**
     * NCCL 2.23 or newer only. A large group uses one unique id for every so many ranks, which
     * speeds up its init. The default is 128.
     */
    int ranks_per_id;
    /**
     * NCCL only. An ncclConfig_t to pass on, whose `blocking` field is ignored. It is copied, but
     * its strings are not: they must outlive the communicator and those that inherit its config.
     */
    const void *nccl_config;
} muster_comm_config;

#define MUSTER_COMM_CONFIG_INIT                                                                    \
    {                                                                                              \
        sizeof(muster_comm_config), NULL, MUSTER_UNSET, false, MUSTER_UNSET, NULL                  \
    }

/**
 * Opens a communicator for a group, from a fresh unique id. It blocks until every member has called
 * it and the library's init is done. Members must open their communicators in the same order. Ranks
 * in the communicator are ranks of the group.
 *
 * A group keeps one communicator for each backend. Until that is freed or aborted, calling again
 * returns the same handle at once, and "auto" accepts one of any backend. Two threads must not open
 * a group's communicator at the same time.
 *
 * @param config NULL for all the defaults.
 * @param[out] comm Freed with the group, or earlier by muster_comm_free().
 */
MUSTER_API muster_status muster_comm_open(muster_group *group, const muster_comm_config *config,
                                          int64_t timeout_ms, muster_comm **comm,
                                          muster_error *error);

/**
 * Like muster_comm_open(), but for the caller and `peer` alone, who are the only ones to call. The
 * lower of the two is rank 0 in the communicator, which serves both directions. A rank that names
 * itself gets a communicator of one.
 *
 * @param[out] comm Freed with `group`, or earlier by muster_comm_free().
 * @retval MUSTER_INVALID `peer` is out of range.
 */
MUSTER_API muster_status muster_comm_pair(muster_group *group, int peer,
                                          const muster_comm_config *config, int64_t timeout_ms,
                                          muster_comm **comm, muster_error *error);

/**
 * Like muster_comm_open() on `child`, but uses the library's own split, which can be quicker. It
 * blocks until every member of `parent` has called it and the split is done. No thread may use
 * `parent` meanwhile. The child inherits the config.
 *
 * It needs ncclCommSplit(), from NCCL 2.18, or onecclCommSplit() on a GPU. Unless every member has
 * that, the children get fresh ids. With `splitShare` in the NCCL config, aborting a child also
 * stops its parent and siblings, with wrong results and no error, so abort them together.
 *
 * @param child The caller's group from a split of `parent`'s group, or NULL if it got none.
 * @param[out] comm NULL if `child` is. Freed with `child`, or earlier by muster_comm_free().
 * @retval MUSTER_INVALID        `parent` is NULL, or `child` is not a part of its group.
 * @retval MUSTER_MISMATCH       A member of `child` passed another group, or none.
 * @retval MUSTER_BACKEND_FAILED The library's split failed, which aborts `parent`.
 */
MUSTER_API muster_status muster_comm_split(muster_comm *parent, muster_group *child,
                                           int64_t timeout_ms, muster_comm **comm,
                                           muster_error *error);

/**
 * Replaces `parent` after a loss. It blocks until every survivor has called it and the new
 * communicator is open, and fails as muster_comm_open() does. The config is inherited.
 *
 * It uses ncclCommShrink(), from NCCL 2.27, if that works for every survivor. Otherwise it uses a
 * fresh id, as when a survivor has aborted `parent` or NCCL has seen a network error on it. Either
 * way `parent` ends up aborted, but not freed.
 *
 * @param survivors From muster_shrink() on `parent`'s group.
 * @param[out] comm Freed with `survivors`, or earlier by muster_comm_free().
 * @retval MUSTER_INVALID An argument is NULL, or `survivors` is not a part of `parent`'s group.
 */
MUSTER_API muster_status muster_comm_shrink(muster_comm *parent, muster_group *survivors,
                                            int64_t timeout_ms, muster_comm **comm,
                                            muster_error *error);

/**
 * Stops the communicator's work, and blocks for 5 s at most. Call it from any thread, such as the
 * alarm callback, to release a trainer that is stuck. Every survivor of a loss should call it.
 * Operations then fail with MUSTER_ABORTED, but `comm` stays valid until it is freed. Accepts NULL.
 *
 * A native all-reduce that is stopped ends with a wrong result and no error, so ask muster_health()
 * before you keep a result. An NCCL handle that you never took with muster_comm_nccl() is freed at
 * once. What happens to a handle that you took depends on the library:
 *
 * - NCCL 2.28.7 or newer revokes it: its kernels and calls end, and later calls fail. Its memory
 *   goes with muster_comm_free(), before which you must destroy the CUDA graphs that captured it.
 *   Only that free stops a graph that is replayed after the revocation; a second abort does not. So
 *   poll your stream and muster_health(), and free the communicator once that fails.
 * - An older NCCL can stop work only by freeing the handle. A blocking handle is freed only if the
 *   caller is the one thread that took it, and otherwise keeps running. So that thread must poll
 *   its stream and muster_health(), as examples/cuda_nccl.c does. A non-blocking handle is freed on
 *   any thread, so no other thread may be inside NCCL with it, or use it afterwards.
 * - oneCCL has no abort, so nothing releases a thread of yours that is stuck in it.
 * - UCC cannot cancel an operation, so the communicator's memory stays allocated.
 */
MUSTER_API void muster_comm_abort(muster_comm *comm);

/**
 * Frees the communicator and the library's handle. No other thread may be using either. Accepts
 * NULL.
 *
 * Unless a member is lost or the communicator was aborted, it lets pending work finish. With NCCL
 * that is all work on the GPU. If that outlasts the world's timeout, it aborts the job as
 * muster_abort() does, since work that is stopped leaves wrong results.
 *
 * A loss in another group can hold that work up. It then aborts the communicators that have lost a
 * member: on leaving, or with NCCL 2.28.7 or newer. If the loss came after `comm` was opened, it
 * waits only 25 s more, and aborts `comm` but not the job. muster_health() of the world tells.
 *
 * It may also wait for the other members to free theirs, so free communicators in the same order
 * everywhere. That takes 30 s at most. After members have failed to come within 25 s, later NCCL
 * frees in that world wait for nobody.
 *
 * A handle that a live CUDA graph has captured is released later, with the graph, unless it was
 * aborted.
 */
MUSTER_API void muster_comm_free(muster_comm *comm);

/**
 * Returns the communicator's group, which is not a new handle. For a pair it is a group of the two
 * ranks, which the communicator owns. Never blocks.
 */
MUSTER_API muster_group *muster_comm_group(const muster_comm *comm);

/** Returns the static string "nccl", "xccl", "ucc" or "store". Never blocks. */
MUSTER_API const char *muster_comm_backend(const muster_comm *comm);

/** Returns the communicator's GPU, or -1 on the CPU. Never blocks. */
MUSTER_API int muster_comm_device(const muster_comm *comm);

/**
 * Returns the ncclComm_t, which Muster owns: never destroy or abort it yourself. The calling thread
 * counts as having taken it; see muster_comm_abort(). Never blocks.
 *
 * @return NULL if `comm` is NULL, was aborted, or has another backend. "auto" takes another where
 *         there is no GPU, so a program that needs NCCL should name it in the config.
 */
MUSTER_API struct ncclComm *muster_comm_nccl(const muster_comm *comm);

/**
 * Returns the onecclComm_t, which Muster owns and destroys. Never blocks.
 *
 * @return NULL if `comm` is NULL, was aborted, or has another backend.
 */
MUSTER_API struct onecclComm *muster_comm_xccl(const muster_comm *comm);

/**
 * Returns the ucc_team_h, which Muster owns and destroys. Never blocks.
 *
 * @return NULL if `comm` is NULL, was aborted, or has another backend.
 */
MUSTER_API struct ucc_team *muster_comm_ucc_team(const muster_comm *comm);

/**
 * Returns the team's ucc_context_h, which Muster owns and destroys. Never blocks.
 *
 * @return NULL if `comm` is NULL, was aborted, or has another backend.
 */
MUSTER_API struct ucc_context *muster_comm_ucc_context(const muster_comm *comm);

/*
 * The portable operations below work alike on every backend. They take host memory, copy it, and
 * block until the result is there. Use them for checks and small data, and the native handle for
 * training. Input and output may overlap.
 *
 * Members call them in the same order with matching sizes. Only one thread at a time may run one on
 * a communicator. Each can fail with these statuses:
 *
 * - MUSTER_INVALID: an argument is wrong, `comm` is NULL, or another thread is running an operation
 *   on it. The peers are not told.
 * - MUSTER_UNSUPPORTED: the backend is oneCCL on a GPU, which offers only its native handle.
 * - MUSTER_TIMEOUT: the deadline passed with no member lost.
 * - MUSTER_PEER_LOST: a member is lost, and the error names it.
 * - MUSTER_ABORTED: the communicator or the job was aborted.
 * - MUSTER_BACKEND_FAILED: the library failed, and the message quotes it.
 * - MUSTER_MISMATCH, MUSTER_PEER_FAILED: only on the "store" backend. The sizes differ, or a member
 *   aborted the communicator during a collective.
 *
 * The first two change nothing. After any other failure the communicator is aborted.
 */

/** The type of an all-reduce's elements. */
typedef enum muster_type {
    MUSTER_INT32 = 0,
    MUSTER_INT64 = 1,
    MUSTER_FLOAT32 = 2,
    MUSTER_FLOAT64 = 3
} muster_type;

/** How an all-reduce combines its elements. */
typedef enum muster_reduction {
    MUSTER_SUM = 0,
    MUSTER_PRODUCT = 1,
    MUSTER_MAX = 2,
    MUSTER_MIN = 3
} muster_reduction;

/**
 * Combines every member's `input`, element by element, into every member's `output`. Blocks until
 * the result is there.
 *
 * @param count The number of elements in each buffer. With 0, the call returns at once.
 * @retval MUSTER_INVALID `type` or `reduction` is unknown, or a buffer is NULL.
 */
MUSTER_API muster_status muster_comm_allreduce(muster_comm *comm, const void *input, void *output,
                                               size_t count, muster_type type,
                                               muster_reduction reduction, int64_t timeout_ms,
                                               muster_error *error);

/**
 * Copies `size` bytes from the root's `data` into that of every other member. Blocks until the
 * caller's part is done.
 *
 * @retval MUSTER_INVALID `root` is out of range, or `data` is NULL.
 */
MUSTER_API muster_status muster_comm_broadcast(muster_comm *comm, void *data, size_t size, int root,
                                               int64_t timeout_ms, muster_error *error);

/**
 * Gives every member the `size` bytes of everyone's `input`. Blocks until the result is there.
 *
 * @param[out] output Room for `size` bytes from each member, which come in group order.
 * @retval MUSTER_INVALID A buffer is NULL.
 */
MUSTER_API muster_status muster_comm_allgather(muster_comm *comm, const void *input, void *output,
                                               size_t size, int64_t timeout_ms,
                                               muster_error *error);

/**
 * Sends `size` bytes to `peer`, and may block until `peer` receives them. Messages between two
 * ranks keep their order.
 *
 * @retval MUSTER_INVALID `peer` is out of range or is the caller, or `data` is NULL.
 * @retval MUSTER_TIMEOUT `peer` did not receive in time. The error names it.
 */
MUSTER_API muster_status muster_comm_send(muster_comm *comm, const void *data, size_t size,
                                          int peer, int64_t timeout_ms, muster_error *error);

/**
 * Blocks until the next message from `peer` is in `data`. The message must have `size` bytes.
 *
 * @retval MUSTER_INVALID `peer` is out of range or is the caller, or `data` is NULL.
 * @retval MUSTER_TIMEOUT `peer` did not send in time. The error names it.
 */
MUSTER_API muster_status muster_comm_receive(muster_comm *comm, void *data, size_t size, int peer,
                                             int64_t timeout_ms, muster_error *error);

/** One send or receive of muster_comm_batch(). */
typedef struct muster_transfer {
    bool send; /**< False for a receive. */
    int peer;
    void *data;
    size_t size;
} muster_transfer;

/**
 * Runs sends and receives together, so that a ring or a swap cannot deadlock. Blocks until all of
 * them are done. Each peer must make its side of them in one batch too, or NCCL fails or hangs.
 *
 * @retval MUSTER_INVALID A peer is out of range, a buffer is NULL, or a send to the caller itself
 *                        has no receive of the same size in the batch.
 * @retval MUSTER_TIMEOUT A transfer did not finish in time. The error names all the peers.
 */
MUSTER_API muster_status muster_comm_batch(muster_comm *comm, const muster_transfer *transfers,
                                           size_t count, int64_t timeout_ms, muster_error *error);

/**
 * Proves that the library connects the group's members, in their order, and sums correctly. It
 * blocks until every member has called it. It runs a barrier in the store, which fails as group.h
 * describes, and then an allgather and an all-reduce.
 *
 * @retval MUSTER_BACKEND_FAILED A result was wrong.
 */
MUSTER_API muster_status muster_comm_check(muster_comm *comm, int64_t timeout_ms,
                                           muster_error *error);

#endif
