/* Asks the system what this process may use, for the defaults of the store's limits. */
#pragma once

#include <stdint.h>

/* The least of the machine's memory, its control groups' limits and its resource limits. */
uint64_t capacity_memory(void);

/* How many clients the hard limit on open files has room for, beside the store's own needs. */
uint64_t capacity_connections(void);

/* The longest queue that a listening socket can have. */
uint64_t capacity_backlog(void);

/* Logs a warning if the limit on open files is too low for `connections`. */
void capacity_check_connections(uint64_t connections);
