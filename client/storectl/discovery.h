/* Finds jobs when no address is given: in the default store, and at this user's launchers here. */
#pragma once

#include "link/link.h"

/* A store or launcher that may have jobs. */
struct job_source {
    struct discovery *discovery;
    struct phrase addr;
    pid_t launcher;       /* 0 for the store. */
    struct link *link;    /* Open only while it is being asked. */
    uint64_t store;       /* The store's id, from its welcome. */
    Wire__Status *status; /* NULL if it gave none. */
    const char *failure;  /* Why it gave no status. */
};

/* Start one with `= {0}`. */
struct discovery {
    struct job_source *sources; /* The store first, then one launcher for each job that it lacks. */
    size_t count, capacity;
    struct event_base *base;
    size_t unanswered;
    struct arena arena;
};

/* Leaves no sources unless a launcher has a job that the store lacks. False without memory. */
bool discovery_run(struct discovery *discovery, struct event_base *base,
                   const struct link_config *store);

/* The jobs of all sources as one status, which lasts as long as they do. NULL without memory. */
Wire__Status *discovery_merge(struct discovery *discovery);

/* Returns the source's job of that name, or NULL. An empty name matches any job. */
const Wire__JobStatus *source_job(const struct job_source *source, const char *job);

void discovery_free(struct discovery *discovery);
