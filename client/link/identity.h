/* Who this process is, for a join: its user, its scheduler's job and step, and its machine. */
#pragma once

#include "link/environment.h"

/* `wire` points into the rest, so it cannot be moved. */
struct identity {
    Wire__Identity wire;
    Wire__Index uid;
    struct phrase user, scheduler_job, step;
};

/* How much of a scheduler the whole job takes. */
struct demand {
    uint32_t tasks; /* Launchers, or workers that have none. */
    uint32_t nodes; /* 0 if the tasks may share them. */
    bool pinned;    /* By the user. An allocation of unknown size may then be a part of the job. */
};

/* Leaves the program, the arguments and the name's origin to the caller. */
void identity_read(struct identity *identity, const struct environment *environment,
                   struct demand demand);

/* The same for all processes that share this one's network, and never 0. */
uint64_t identity_machine(void);
