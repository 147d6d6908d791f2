/* What Muster relies on in nccl.h, which the build does not need. A test compares the two. */
#pragma once

#include <stddef.h>

enum {
    NCCL_ABI_IN_PROGRESS = 7,
    NCCL_ABI_SHRINK_ABORT = 1,
    NCCL_ABI_REVOKE_DEFAULT = 0,
    NCCL_ABI_CONFIG_VERSION = 21400 /* The release whose config is the one below. */
};

#define NCCL_ABI_CONFIG_MAGIC 0xcafebeefU

struct nccl_id {
    char bytes[128];
};

/* Later releases only append, and give defaults for what a config's version lacks. */
struct nccl_config {
    size_t size;
    unsigned magic, version;
    int blocking;
};
