/* The GPUs that workers will see. */
#pragma once

#include "base/text.h"

enum {
    MOST_GPUS = 64,
    BUS_ID_SIZE = 32
};

enum vendors {
    NVIDIA_OR_AMD = 1,
    INTEL = 2,
    ANY_VENDOR = NVIDIA_OR_AMD | INTEL
};

struct gpus {
    int count;
    char bus_ids[MOST_GPUS][BUS_ID_SIZE]; /* Such as "0000:3B:00.0"; empty where unknown. */
    struct phrase failure; /* If there are none because an installed driver failed, how it did. */
};

/* Those of the first of the vendors that has any. Forks, so the caller must have one thread. */
struct gpus gpus_find(enum vendors vendors);

/* The most devices that a driver of Level Zero has, or 0. It starts Level Zero in this process. */
int gpus_count_level_zero(void);
