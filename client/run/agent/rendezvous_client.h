/* Joins this node to the next generation of the job, and prints what it waits for. */
#pragma once

#include <event2/event_struct.h>

#include "link/identity.h"
#include "link/link.h"
#include "run/check/checker.h"
#include "run/spawn/worker.h"
#include "run/store/master.h"
#include "run/witness/witness_rpc.h"

struct rendezvous_params {
    /* The fields are read again whenever the join is resent. */
    const Wire__Survivors *survivors; /* May be NULL. */
    int pin, last_node;               /* Node ranks, or -1 for none. */
    /* The run that this launcher belongs to, or 0. With a run, the join has no deadline. */
    uint64_t run;
    struct witness_rpc *witness_rpc; /* Answers as a witness. NULL if the job needs no witnesses. */
    struct checker *checker;         /* NULL without --check-nodes. */
};

struct rendezvous_client {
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
    bool saw_it_running; /* The job has been seen running on another, connected node. */
};

/* `answered` gets the store's answer to each rendezvous_client_start(). */
void rendezvous_client_init(struct rendezvous_client *rendezvous, struct event_base *base,
                            struct link *link, const struct launch *launch, struct master *master,
                            link_reply_handler *answered, void *owner);

/* If it fails at once, `answered` runs before this returns. */
void rendezvous_client_start(struct rendezvous_client *rendezvous,
                             const struct rendezvous_params *params);

/* Ties the pending join to `run` and removes its deadline, so that it outlasts an outage. */
void rendezvous_client_learn_run(struct rendezvous_client *rendezvous, uint64_t run);

/* Cancels the join. `answered` will not run. */
void rendezvous_client_stop(struct rendezvous_client *rendezvous);
