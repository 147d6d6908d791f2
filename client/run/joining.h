/* Gets this node a place in the job's next generation, and shows meanwhile what it waits for. */
#pragma once

#include <event2/event_struct.h>

#include "link/identity.h"
#include "link/link.h"
#include "run/master.h"
#include "run/workers/worker.h"

struct joining {
    struct link *link;
    const struct launch *launch;
    struct master *master;
    struct identity identity;
    link_reply_handler *answered;
    void *owner;

    int node_rank, last_node_rank; /* -1 for none. */
    struct link_call *join, *query;
    struct event progress_timer;
    uint64_t since_ms;
    uint32_t pause_ms;
    bool standing_by;
    bool saw_it_live; /* The job has run without us, on a node that was connected. */
    bool may_renew; /* The job has run without us during this join, so its timeout is no failure. */
};

/* `answered` gets the store's last word on each joining_start(). */
void joining_init(struct joining *joining, struct event_base *base, struct link *link,
                  const struct launch *launch, struct master *master, link_reply_handler *answered,
                  void *owner);

/* `last_node_rank` is -1 the first time. If it fails at once, `answered` runs before it returns. */
void joining_start(struct joining *joining, int last_node_rank);

/* `answered` will not run. */
void joining_stop(struct joining *joining);
