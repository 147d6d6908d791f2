/* The limits that Linux's control groups, of version 1 or 2, put on this process. */
#pragma once

#include <stdint.h>

/* In bytes. Without a limit, more than any machine has. */
uint64_t cgroup_memory_limit(void);

/* The CPU quota, rounded up to whole CPUs. UINT64_MAX without one. */
uint64_t cgroup_cpu_limit(void);
