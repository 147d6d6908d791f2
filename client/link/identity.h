/* Who this process is, for a join: its user, its scheduler's job and step, and its machine. */
#pragma once

#include "link/environment.h"

/* `wire` points into the rest, so it cannot be moved. */
struct identity {
    Wire__Identity wire;
    Wire__Index uid;
    struct phrase user, scheduler_job, step;
};

/* How many tasks and nodes the whole job needs. */
struct job_size {
    uint32_t tasks; /* The number of launchers, or of workers if there are no launchers. */
    uint32_t nodes; /* 0 if the tasks may share them. */
    /*
     * The user fixed node ranks, so an allocation of unknown size may hold only a part of the job.
     */
    bool pinned;
};

/* Fills in all but the program, its arguments and the origin of the job's name. */
void identity_read(struct identity *identity, const struct environment *environment,
                   struct job_size size);

/* Returns a number, never 0, that is the same for all processes in this network namespace. */
uint64_t identity_machine(void);
