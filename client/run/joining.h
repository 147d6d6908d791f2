/* Gets this node a place in the job's next generation, and shows meanwhile what it waits for. */
#pragma once

#include <event2/event_struct.h>

#include "link/identity.h"
#include "link/link.h"
#include "run/check/checker.h"
#include "run/master.h"
#include "run/witness/queries.h"
#include "run/workers/worker.h"

struct join_order {
    /* These two are read whenever the join is sent. */
    const Wire__Survivors *survivors; /* May be NULL. */
    int pin, last_node;               /* -1 for none. */
    uint64_t run;            /* That this launcher is of, or 0. Its wait then has no deadline. */
    struct queries *queries; /* Where it answers as a witness. NULL if the job needs none. */
    struct checker *checker; /* NULL without --check-nodes. */
};

struct joining {
    struct link *link;
    const struct launch *launch;
    struct master *master;
    struct identity identity;
    link_reply_handler *answered;
    void *owner;

    struct join_order order;
    uint16_t witness_port, check_port;
    struct link_call *join, *query;
    struct event progress_timer;
    uint64_t since_ms;
    uint32_t pause_ms;
    bool standing_by;
    bool saw_it_live; /* The job has run without us, on a node that was connected. */
};

/* `answered` gets the store's answer to each joining_start(). */
void joining_init(struct joining *joining, struct event_base *base, struct link *link,
                  const struct launch *launch, struct master *master, link_reply_handler *answered,
                  void *owner);

/* If it fails at once, `answered` runs before this returns. */
void joining_start(struct joining *joining, const struct join_order *order);

/* A join that has to be resent is then for this run alone, and outlasts a store that is away. */
void joining_learn_run(struct joining *joining, uint64_t run);

/* `answered` will not run. */
void joining_stop(struct joining *joining);
