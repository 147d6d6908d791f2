/*
 * Answers PyTorch's checks of its "exception_dump" key on the node. Every rank that uses NCCL
 * checks that key each second, to hear of another's failure. One watch serves all of those checks,
 * so a healthy job costs the store nothing.
 */
#pragma once

#include "link/link.h"

/* Start one with its link and generation, which is 0 for the job's keys. */
struct dump_key {
    struct link *link;
    uint64_t generation;
    struct link_call *watch;
    bool known, raised;
};

/* Call it for every request before sending that. Returns true if it has answered in `reply`. */
bool dump_key_intercept(struct dump_key *dump_key, const Wire__Request *request,
                        Wire__Reply *reply);

void dump_key_stop(struct dump_key *dump_key);
