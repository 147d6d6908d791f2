/* What the environment says about the store, the job and this process's place in it. */
#pragma once

#include "link/credentials.h"
#include "link/topology.h"
#include "proto/message.h"

enum {
    DEFAULT_TIMEOUT_MS = 10 * 60 * 1000
};

struct environment {
    const char *addr;            /* MUSTER_ADDR, or NULL. */
    char job[LONGEST_NAME + 1];  /* MUSTER_JOB or a run's or scheduler's id; else empty. */
    char host[LONGEST_NAME + 1]; /* MUSTER_HOST or the host name. */
    struct topology topology;    /* MUSTER_TOPOLOGY, or what the cluster knows. */
    uint64_t attempt;            /* MUSTER_ATTEMPT, or 0. */
    uint64_t requeues;           /* Slurm's restart count, unless MUSTER_ATTEMPT is set. */
    /* Whether the name was chosen, and not derived from the scheduler or the machine. */
    bool job_is_given, host_is_given;
    uint32_t lease_ms, timeout_ms;
    struct credentials credentials; /* MUSTER_TOKEN, MUSTER_TOKEN_FILE and MUSTER_TLS_*. */
};

/* Fails with MUSTER_INVALID, naming the variable. */
muster_status environment_read(struct environment *environment, muster_error *error);

/* A variable without surrounding white space, cut to `longest` bytes. Empty if it is unset. */
struct phrase environment_trimmed(const char *variable, size_t longest);
/* The number of this Slurm step, or -1 outside one. */
int64_t environment_slurm_step(void);

/* Open MPI's or PMIx's name for this run of mpirun, or empty. */
struct phrase environment_mpi_run(void);

/* Each is -1 where unknown. */
struct placement {
    int rank, world_size, local_rank, local_size;
    const char *launcher; /* Who said so, such as "Open MPI"; NULL if nobody did. */
};

/* Asks the innermost launcher: torchrun or muster-run, Open MPI, PMI, PALS, then a Slurm step. */
muster_status environment_placement(struct placement *placement, muster_error *error);
