/* What the system lets this process have, from which two of the limits take their defaults. */
#pragma once

#include <stdint.h>

/* The least of the machine's memory, its control groups' limits and its resource limits. */
uint64_t capacity_memory(void);

/* How many clients the hard limit on open files has room for, beside the store's own needs. */
uint64_t capacity_connections(void);

/* The longest queue that a listening socket can have. */
uint64_t capacity_backlog(void);

/* Says in the log what `connections` would need, if that is more than there is. */
void capacity_check_connections(uint64_t connections);
