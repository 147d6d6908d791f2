/*
 * What a collective library must do for a communicator. Backends call nothing of the SDK but what
 * it hands them, and reach their libraries only through dlopen().
 */
#pragma once

#include "backends/oob.h"
#include "muster/muster.h"

/* What the caller asked for. It owns no memory. */
struct comm_options {
    const struct backend *backend; /* NULL for the first that can run. */
    int device;
    int local_rank, local_size;
    bool nonblocking;
    uint32_t ranks_per_id;
    size_t nccl_config[64]; /* Starts with its size, which is 0 if there is none. */
};

/* One communicator's library. A backend's own state starts with this, and starts zeroed. */
struct driver {
    /* Set by `prepare`. */
    int device; /* -1 on the CPU. */
    /* Identifies the GPU, which a node's ranks may not share. May be empty. */
    char device_name[128];
    const char *file; /* The library that was loaded, if the backend tells. */
    bool takes_many_ids, can_split, can_shrink, can_revoke;
    bool nonblocking; /* Whether the handle will be, whatever was asked for. */

    /* Set by `open` and `open_child`. */
    void *handle, *context;
    int size; /* The library's own count of members. Only `open_child` is sure to set it. */
    /* The library may still use the driver and a failed call's memory, so they are never freed. */
    bool must_leak;
};

struct init_args {
    const struct oob *oob; /* A backend that `blocks` must not use it. */
    uint32_t rank, size;
    void *ids; /* The unique ids, end to end. */
    uint32_t id_count;
};

/* The arguments of a shrink if `excluded_count` is above 0, and otherwise of a split. */
struct split_args {
    int color, key;
    int *excluded;
    int excluded_count;
};

/* One send or receive. It is never empty, and its peer is never the caller. */
struct transfer {
    bool send;
    int peer;
    size_t offset, size;
};

enum operation_kind {
    OPERATION_ALLREDUCE,
    OPERATION_BROADCAST, /* The root has input and the others have output. */
    OPERATION_ALLGATHER,
    OPERATION_TRANSFERS,
};

struct operation {
    enum operation_kind kind;
    muster_type type;
    muster_reduction reduction;
    int root;
    size_t count; /* From each rank: elements for an all-reduce, and otherwise bytes. */
    struct transfer *transfers;
    size_t transfer_count;
    /* If set, the transfers are only timed, and nothing is copied to a device or back. */
    struct transfer_timing *timing;
    uint8_t *data; /* Host memory: the input, and right after it the output. */
    size_t input_size, output_size;
};

static inline size_t type_size(muster_type type)
{
    return type == MUSTER_INT32 || type == MUSTER_FLOAT32 ? 4 : 8;
}

struct backend {
    const char *name;
    size_t driver_size;
    size_t id_size; /* The size of a unique id, or 0 if the library needs none. */
    /* An id is a listening thread, which ends only when an init has used it. */
    bool ids_listen;
    /* Its calls can hang. They run on a thread that may be left behind, so they use no `oob`. */
    bool blocks; /* Such a backend must have a `close`. */
    bool opens_out_of_band;
    bool serves_gpus;

    /* Loads the library and chooses the device, on the caller's thread. It involves no peer. */
    muster_status (*prepare)(struct driver *driver, const struct comm_options *options,
                             muster_error *error);
    muster_status (*make_id)(struct driver *driver, void *id, muster_error *error);

    muster_status (*open)(struct driver *driver, const struct init_args *args,
                          struct watchdog *watchdog, muster_error *error);
    /* Splits or shrinks `parent`. `child` is prepared, or NULL if the caller gets none. */
    muster_status (*open_child)(struct driver *parent, struct driver *child,
                                const struct split_args *split, struct watchdog *watchdog,
                                muster_error *error);
    muster_status (*run)(struct driver *driver, const struct operation *operation,
                         struct watchdog *watchdog, muster_error *error);
    /* If `can_revoke`: stops the work of any thread on an open handle, and frees nothing. */
    void (*revoke)(struct driver *driver);

    /*
     * Optional, for a library whose orderly `close` cannot be given up. Waits for the program's
     * pending work without touching the handle. `close` then follows once all members have drained.
     */
    void (*drain)(struct driver *driver);
    /* Optional. Releases all that was made so far, once no other thread uses it. It may hang. */
    void (*close)(struct driver *driver, bool abort);
    /*
     * Optional. Runs on the caller's thread during an orderly `close`, to wait for the other
     * members.
     */
    void (*close_barrier)(struct driver *driver, struct watchdog *watchdog);
};

extern const struct backend BACKEND_NCCL, BACKEND_XCCL, BACKEND_UCC, BACKEND_STORE;

/* In the order in which "auto" tries them. */
extern const struct backend *const BACKENDS[];
extern const size_t BACKEND_COUNT;

/* Reads a backend's name. "auto" gives NULL. */
bool backend_find(const char *name, const struct backend **backend, struct text *why);
