/* Chooses a generation's MASTER_ADDR and MASTER_PORT among those that its launchers offer. */
#pragma once

#include "server/core/members/participant.h"

enum {
    LONGEST_MASTER_SECRET = 32
};

/* A copy of a join's Launcher.master, store_host and witness, in one allocation. */
struct master_offer {
    Wire__Master master;
    char *store_host;
    Wire__Witness witness; /* Its port is 0 if there is none. */
    char bytes[];
};

/* Copies the offer of a launcher whose `master` is set. Returns NULL if out of memory. */
struct master_offer *master_offer_new(const Wire__Launcher *launcher);

/* Returns whether the launch line names the participant's node as the master. */
bool master_is_named(const struct participant *participant);

/*
 * Fills `master`, which borrows from the participants. They must be in rank order. Returns false if
 * the chosen one made no offer.
 */
bool master_choose(struct participant *const *participants, size_t count, Wire__Master *master);
