/*
 * What Muster relies on in ucc.h, which the build does not need. A test compares the two. UCC
 * reads a field only if `mask` names it, but copies whole structs, hence the spare room.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    UCC_ABI_MAJOR = 1,
    UCC_ABI_MINOR = 2,
    UCC_ABI_IN_PROGRESS = 1,
    UCC_ABI_FAILED = -6,

    UCC_ABI_LIB_THREAD_MODE = 1 << 0,
    UCC_ABI_THREAD_MULTIPLE = 2,
    UCC_ABI_CONTEXT_OOB = 1 << 2,
    UCC_ABI_TEAM_EP = 1 << 2,
    UCC_ABI_TEAM_EP_RANGE = 1 << 4,
    UCC_ABI_TEAM_OOB = 1 << 7,
    UCC_ABI_ARGS_TAG = 1 << 1,
    UCC_ABI_ARGS_ACTIVE_SET = 1 << 4,

    UCC_ABI_ALLGATHER = 1 << 0,
    UCC_ABI_ALLREDUCE = 1 << 2,
    UCC_ABI_BROADCAST = 1 << 6,

    UCC_ABI_INT32 = 2 << 3,
    UCC_ABI_INT64 = 3 << 3,
    UCC_ABI_UINT8 = 5 << 3,
    UCC_ABI_FLOAT32 = 11 << 3,
    UCC_ABI_FLOAT64 = 12 << 3,
};

struct ucc_abi_library_params {
    uint64_t mask;
    int thread_mode;
    uint64_t spare[32];
};

struct ucc_abi_oob {
    int (*allgather)(void *input, void *output, size_t size, void *info, void **request);
    int (*test)(void *request);
    int (*release)(void *request);
    void *info;
    uint32_t size, rank;
};

struct ucc_abi_context_params {
    uint64_t mask;
    uint64_t unused;
    struct ucc_abi_oob oob;
    uint64_t spare[32];
};

struct ucc_abi_team_params {
    uint64_t mask;
    uint64_t unused_before[3];
    uint64_t rank;
    uint64_t unused_after[4];
    struct ucc_abi_oob oob;
    uint64_t spare[32];
};

struct ucc_abi_buffer {
    void *data;
    uint64_t count, type;
    uint64_t unused[2]; /* Zero means host memory. */
};

struct ucc_abi_args {
    uint64_t mask;
    int kind;
    struct ucc_abi_buffer input, output;
    int reduction; /* Numbered like muster_reduction. */
    uint64_t flags, root;
    int error_type;
    uint16_t tag;
    uint64_t unused[4];
    struct {
        uint64_t start;
        int64_t stride;
        uint64_t size;
    } active_set;
    uint64_t spare[16];
};

struct ucc_abi_request {
    int status;
};
