/* Gets this node a place in the job's next generation, and shows meanwhile what it waits for. */
#pragma once

#include <event2/event_struct.h>

#include "link/identity.h"
#include "link/link.h"
#include "run/check/checker.h"
#include "run/master.h"
#include "run/witness/witness_rpc.h"
#include "run/workers/worker.h"

struct rendezvous_params {
    /* These two are read whenever the join is sent. */
    const Wire__Survivors *survivors; /* May be NULL. */
    int pin, last_node;               /* -1 for none. */
    uint64_t run; /* That this launcher is of, or 0. Its wait then has no deadline. */
    struct witness_rpc
        *witness_rpc;        /* Where it answers as a witness. NULL if the job needs none. */
    struct checker *checker; /* NULL without --check-nodes. */
};

struct rendezvous {
    struct link *link;
    const struct launch *launch;
    struct master *master;
    struct identity identity;
    link_reply_handler *answered;
    void *owner;

    struct rendezvous_params params;
    uint16_t witness_port, check_port;
    struct link_call *join, *query;
    struct event progress_timer;
    uint64_t since_ms;
    uint32_t pause_ms;
    bool standing_by;
    bool saw_it_running; /* The job has run without us, on a node that was connected. */
};

/* `answered` gets the store's answer to each rendezvous_start(). */
void rendezvous_init(struct rendezvous *rendezvous, struct event_base *base, struct link *link,
                     const struct launch *launch, struct master *master,
                     link_reply_handler *answered, void *owner);

/* If it fails at once, `answered` runs before this returns. */
void rendezvous_start(struct rendezvous *rendezvous, const struct rendezvous_params *params);

/* A join that has to be resent is then for this run alone, and outlasts a store that is away. */
void rendezvous_learn_run(struct rendezvous *rendezvous, uint64_t run);

/* `answered` will not run. */
void rendezvous_stop(struct rendezvous *rendezvous);
