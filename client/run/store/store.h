/* Chooses the job's store and name, and starts a private store where the job needs one. */
#pragma once

#include <sys/types.h>

#include "run/config/options.h"

enum {
    STATIC_PORT = 29500, /* torchrun's defaults. */
    C10D_PORT = 29400,
};

struct store {
    enum {
        STORE_STANDING,    /* Somebody else runs it. */
        STORE_AT_ENDPOINT, /* We run it if `endpoint` is this host and nothing listens there. */
        STORE_ALONE,       /* We run it for this node only. */
    } kind;
    struct address endpoint;
    bool is_master; /* The endpoint is a --master-addr, and this is the node that it should name. */
    /*
     * What a static rendezvous names as MASTER_ADDR and MASTER_PORT. The port is 0 if it names
     * nothing, or a store that another process runs. It is final after store_open().
     */
    struct address line;
    bool spells_loopback; /* The user gave a loopback address as the endpoint or the master. */
    int handover;         /* Brings PyTorch's connections from the private store, or is -1. */
    struct text addr;     /* The address for the link. It is complete after store_open(). */
    struct credentials credentials; /* For the link, with the token policy for `addr`. */
    char job[LONGEST_NAME + 1]; /* Empty if nothing names the job: only a private store will do. */
    pid_t pid;                  /* The private store's process while it runs; else 0. */
};

/* Fails only if the command line does not say where to meet. */
bool store_choose(struct store *store, const struct options *options, struct text *why);

/*
 * Returns whether MASTER_ADDR must be reachable from other hosts: --master-allow is given, and no
 * loopback address.
 */
static inline bool store_invites_others(const struct store *store, const struct options *options)
{
    return options->master_allow.count > 0 && !store->spells_loopback;
}

/* Returns the job's name as workers see it. */
const char *store_run_id(const struct store *store);

/* Starts the private store if that falls to us. Blocks until it is clear whether it does. */
bool store_open(struct store *store, const struct options *options, const char *scratch,
                struct text *why);

/*
 * Tells the private store to exit after its last client has gone. If it `closes`, it takes no new
 * launcher meanwhile.
 */
void store_stop_when_idle(const struct store *store, bool closes);

/* Reaps the private store if it has exited. Returns true only the first time. */
bool store_reap(struct store *store);

void store_kill(struct store *store);
