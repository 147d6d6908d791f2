/* Finds this node's CPUs and GPUs: how many workers they make, and where each should run. */
#pragma once

#include <sched.h>

#include "run/config/options.h"

struct worker_count {
    uint32_t workers;
    bool per_gpu; /* `workers` is the number of GPUs, so each worker is sure to take one. */
};

/* The number that --nproc-per-node stands for. */
bool hardware_count_workers(const struct options *options, struct worker_count *count,
                            struct text *why);

/* The CPUs of each of `count` local ranks, in an array that the caller frees. */
cpu_set_t *hardware_bind(const struct options *options, uint32_t count, struct text *why);

/* Returns one entry of a list such as CUDA_VISIBLE_DEVICES. It is empty past the list's end. */
struct phrase hardware_device_at(const char *list, uint32_t index);
