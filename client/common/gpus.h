/* Finds the GPUs that workers will see. */
#pragma once

#include "base/text.h"

enum {
    MOST_GPUS = 64,
    BUS_ID_SIZE = 32,
    UUID_SIZE = 16
};

enum vendors {
    NVIDIA = 1,
    AMD = 2,
    INTEL = 4,
    NVIDIA_OR_AMD = NVIDIA | AMD,
    ANY_VENDOR = NVIDIA_OR_AMD | INTEL
};

struct gpus {
    int count;
    bool integrated;                      /* The GPUs are only an Intel CPU's graphics. */
    char bus_ids[MOST_GPUS][BUS_ID_SIZE]; /* Such as "0000:3B:00.0"; empty where unknown. */
    enum vendors asked;                   /* Of NVIDIA and AMD, those whose library was loaded. */
    struct phrase failure; /* How an installed driver failed, if that is why `count` is 0. */
};

/*
 * Returns the GPUs of the first vendor that has any. It forks, so the caller must have one thread.
 */
struct gpus gpus_find(enum vendors vendors);

/* The same without a fork. It starts the vendors' drivers in this process. */
struct gpus gpus_find_here(enum vendors vendors);

/* Whether a node's ranks have a GPU each, judged by how many of one vendor this process sees. */
bool gpus_suffice(enum vendors vendor, int count, int ranks);

struct phrase phrase_uuid(const uint8_t uuid[UUID_SIZE]);

/* Returns a GPU's or MIG slice's own UUID. It is empty if unknown, as before CUDA has started. */
struct phrase gpus_nvidia_uuid(int index);

/* Returns a GPU's UUID, which is empty if unknown. It starts Level Zero in this process. */
struct phrase gpus_intel_uuid(int index);

/* The most devices that a driver of Level Zero has, or 0. It starts Level Zero in this process. */
int gpus_count_level_zero(void);
