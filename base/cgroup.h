/* The limits that Linux's control groups, of version 1 or 2, put on this process, and their kills.
 */
#pragma once

#include <stdint.h>

/* In bytes. Without a limit, more than any machine has. */
uint64_t cgroup_memory_limit(void);

/* The CPU quota, rounded up to whole CPUs. UINT64_MAX without one. */
uint64_t cgroup_cpu_limit(void);

/*
 * How many processes of this one's group the OOM killer has killed, for whichever limit. Those of
 * the whole machine if no group counts them.
 */
uint64_t cgroup_oom_kills(void);
