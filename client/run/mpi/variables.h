/* Gives a worker's process, before it runs its program, what MPI needs to find the launcher. */
#pragma once

#include <stdio.h>

#include "proto/address.h"
#include "run/mpi/plan.h"

/* Derives the gateway's socket for MPI workers from its address for the SDK. */
static inline struct address mpi_socket_address(const char *gateway)
{
    struct address address = {.is_unix = true};
    snprintf(address.name, sizeof address.name, "@mpi-%.200s", gateway + strlen("unix:@"));
    return address;
}

/* Removes what an outer srun or mpirun has left, which would lead MPI to that launcher. */
void mpi_unset_variables(void);

/*
 * Connects to the gateway's socket for MPI, and waits for the worker's variables: a uint32_t size,
 * then "NAME=VALUE" strings with their NULs. For PMI-1 the socket stays open, as PMI_FD. Sets errno
 * if it fails.
 */
bool mpi_set_variables(const struct mpi_plan *plan, const char *gateway);
