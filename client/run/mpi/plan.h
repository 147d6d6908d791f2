/* Decides which of MPI's protocols a launcher serves, from --mpi and what the program links. */
#pragma once

#include "run/config/command.h"

struct mpi_plan {
    bool pmi;  /* PMI-1, for MPICH and Intel MPI. */
    bool pmix; /* For Open MPI. */
    enum {
        PMIX_REQUIRED,
        PMIX_UNLESS_MPICH,  /* The program's library is unknown, so both protocols are served. */
        PMIX_UNLESS_UNUSED, /* It links Open MPI, perhaps only through a library like libtorch. */
    } pmix_need;
    char beside[PATH_MAX]; /* libpmix is looked for first in this file's folder. */
};

struct mpi_node {
    uint32_t size; /* Its ranks follow those of the node before. */
    char name[64];
};

/* Runs the dynamic loader on the program, so the caller must have one thread. */
bool mpi_plan(struct mpi_plan *plan, const struct options *options, const struct command *command,
              struct text *why);

static inline bool mpi_is_on(const struct mpi_plan *plan)
{
    return plan->pmi || plan->pmix;
}
