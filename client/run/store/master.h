/*
 * Provides the workers' MASTER_ADDR and MASTER_PORT. Each launcher offers an address with its join,
 * and holds that port already. The store chooses one for the generation, and tells them all.
 */
#pragma once

#include "link/link.h"
#include "run/os/listeners.h"
#include "run/store/store.h"

enum {
    MASTER_SECRET_SIZE = 16
};

struct master {
    const struct options *options;
    const struct store *store;
    /*
     * This host's name on the command line, and the port of a static rendezvous. Either may be
     * empty.
     */
    struct address line;
    int handover; /* Brings connections from a private store that holds that port. Else -1. */

    /* Our offer, and after master_accept_choice() the generation's address. */
    struct address address;
    uint8_t secret[MASTER_SECRET_SIZE];
    bool named, is_ours;
    struct listeners listeners;
    /* Keeps other launchers off the port and those after it; -1 if none is held. */
    int reservation;
};

/* Call it once the store is open. It may block for a name lookup. */
void master_init(struct master *master, const struct options *options, const struct store *store);

/* Returns whether the user has named a loopback address, and no other host can join the job. */
bool master_stays_on_loopback(const struct master *master, const struct link *link);

/* Opens a port for the next generation. The link must be connected. `pin` is a node rank, or -1. */
bool master_offer(struct master *master, const struct link *link, int pin, struct text *why);

/* The offer as a join carries it. It borrows from `master`. */
Wire__Master master_to_wire(const struct master *master);

/*
 * Takes the address that the store chose, and closes our port unless it chose ours. Returns false
 * if the store chose none, as one of release 1.0.0 does.
 */
bool master_accept_choice(struct master *master, const Wire__Joined *joined);

/* Gives the port up, unless the gateway has taken it. */
void master_release(struct master *master);
