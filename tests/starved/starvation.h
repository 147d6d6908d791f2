/*
 * Fails one chosen allocation, in this process or in another that shares the file. The linker
 * sends Muster's allocations through here, and libevent is told to.
 */
#pragma once

#include <stdatomic.h>

/* A process that starts with this naming a file counts down the number in it. */
#define STARVATION_VARIABLE "MUSTER_TEST_STARVATION"

/* Makes the file if need be. The allocation that takes the number from 1 to 0 fails. */
atomic_long *starvation_map(const char *path);

/* Counts down for every thread of this process but the caller. */
void starve_other_threads(atomic_long *number);
