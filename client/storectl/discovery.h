/* Without an address: the jobs of the default store, and of this user's launchers on this node. */
#pragma once

#include "link/link.h"

/* Somewhere to ask. */
struct job_source {
    struct discovery *discovery;
    struct phrase addr;
    pid_t launcher;       /* 0 for the store. */
    struct link *link;    /* While it is being asked. */
    uint64_t store;       /* As in its welcome. */
    Wire__Status *status; /* NULL if it gave none. */
    const char *failure;  /* Why not. */
};

/* Start one with `= {0}`. */
struct discovery {
    struct job_source *sources; /* The store first, then one launcher for each job that it lacks. */
    size_t count, capacity;
    struct event_base *base;
    size_t unanswered;
    struct arena arena;
};

/* Leaves no sources unless there is such a launcher. False without memory. */
bool discovery_run(struct discovery *discovery, struct event_base *base,
                   const struct link_config *store);

/* The jobs of all sources as one status, which lasts as long as they do. NULL without memory. */
Wire__Status *discovery_merge(struct discovery *discovery);

/* NULL if it has none of that name. Any will do for an empty one. */
const Wire__JobStatus *source_job(const struct job_source *source, const char *job);

void discovery_free(struct discovery *discovery);
