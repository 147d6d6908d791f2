/* This node's CPUs and GPUs: how many workers they make, and where each should run. */
#pragma once

#include <sched.h>

#include "run/options.h"

/* The number that --nproc-per-node stands for. */
bool hardware_count_processes(const struct options *options, uint32_t *processes, struct text *why);

/* The CPUs of each of `count` local ranks, in an array that the caller frees. */
cpu_set_t *hardware_bind(enum binding binding, uint32_t count, struct text *why);
