/*
 * What a collective library must do for a communicator. Backends know groups, not the wire, and
 * reach their libraries only through dlopen().
 */
#pragma once

#include "backends/watchdog.h"

/* What the caller asked for. It owns no memory. */
struct wish {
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
    int device;            /* -1 on the CPU. */
    char device_name[128]; /* Ranks of one node must differ in it, unless it is empty. */
    bool takes_many_ids, can_split, can_shrink;

    /* Set by `open` and `derive`. */
    void *handle, *context;
    int size; /* By the library's own count. Only a child of `derive` is sure to have it. */
    /* The library may still touch the driver and a failed job's memory, so they are never freed. */
    bool stranded;
};

struct founding {
    muster_group *group; /* Not for backends that block. */
    uint32_t rank, size;
    const char *tag; /* The same for all members, and used for nothing else in the store. */
    void *ids;       /* End to end. */
    uint32_t id_count;
};

/* A shrink if it excludes ranks, and otherwise a split. */
struct derivation {
    int color, key;
    int *excluded;
    int excluded_count;
};

/* Never empty, and never with the caller itself. */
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
    size_t id_size; /* 0 if it needs none. */
    /* Its calls can hang. They run on a thread that may be left behind, so they get no group. */
    bool blocks; /* It then has a `close`. */
    /* `open` waits for the other members in collectives named after the tag. */
    bool meets;
    bool serves_gpus;

    /* Loads the library and chooses the device, on the caller's thread. It involves no peer. */
    muster_status (*prepare)(struct driver *driver, const struct wish *wish, muster_error *error);
    muster_status (*make_id)(struct driver *driver, void *id, muster_error *error);

    muster_status (*open)(struct driver *driver, const struct founding *founding,
                          struct watchdog *watchdog, muster_error *error);
    /* `child` is prepared, or NULL if the caller gets none. */
    muster_status (*derive)(struct driver *parent, struct driver *child,
                            const struct derivation *derivation, struct watchdog *watchdog,
                            muster_error *error);
    muster_status (*run)(struct driver *driver, const struct operation *operation,
                         struct watchdog *watchdog, muster_error *error);
    /*
     * Optional. Releases whatever there is by now. It may hang, and must not use the group.
     * `*abort` may become true meanwhile.
     */
    void (*close)(struct driver *driver, const atomic_bool *abort);
    /* Optional. Runs on the caller's thread beside each orderly `close`, to meet the members. */
    void (*take_leave)(struct driver *driver, muster_group *group);
};

extern const struct backend BACKEND_NCCL, BACKEND_XCCL, BACKEND_UCC, BACKEND_STORE;

/* In the order in which "auto" tries them. */
extern const struct backend *const BACKENDS[];
extern const size_t BACKEND_COUNT;

/* Reads a backend's name. "auto" gives NULL. */
bool backend_find(const char *name, const struct backend **backend, struct text *why);
