/* Reads this process's limits and OOM kills from Linux's control groups, of version 1 or 2. */
#pragma once

#include <stdint.h>

/* The memory limit in bytes. Without a limit, it is more than any machine has. */
uint64_t cgroup_memory_limit(void);

/* The CPU quota, rounded up to whole CPUs. UINT64_MAX without one. */
uint64_t cgroup_cpu_limit(void);

/*
 * Counts the OOM kills in this process's group, whichever limit caused them. If no group counts
 * them, it counts those of the whole machine.
 */
uint64_t cgroup_oom_kills(void);
