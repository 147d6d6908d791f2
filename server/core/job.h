/* A job: a namespace with its keys, its current generation and the rendezvous for the next. */
#pragma once

#include "server/core/hold.h"
#include "server/core/keys/read_leases.h"
#include "server/core/members/generation.h"
#include "server/core/members/liveness.h"
#include "server/core/members/rendezvous.h"
#include "server/core/members/run.h"
#include "server/core/members/suspects.h"
#include "server/core/session.h"
#include "server/core/status/history.h"
#include "server/core/status/links.h"

enum {
    ATTEMPT_PARTS = 4,
    EVICTIONS_KEPT = 16
};

struct job {
    struct core *core;
    struct table_link by_name;
    struct list in_core;
    size_t sessions;
    struct budget budget;
    struct charge charge;
    struct timer ttl;
    uint64_t idle_since_ms; /* When its last session ended. */
    struct outbox outbox;
    struct record record;

    struct keyspace keys;
    struct read_leases read_leases;
    struct rendezvous rendezvous;
    struct generation *generation; /* The latest, even if it is over. NULL before the first. */
    uint64_t attempt[ATTEMPT_PARTS];
    uint32_t restarts;
    bool restarting; /* Its launchers were told to join again. */
    /* The store has restarted during this restart of the job, and lost the wait list. */
    bool wait_list_was_lost;
    struct run_result last_run;
    uint64_t evicted[EVICTIONS_KEPT]; /* Identity.process of the latest launchers to be evicted. */
    struct liveness liveness;
    struct suspects suspects;
    struct hold hold;
    struct history history;
    struct links links;
    struct outcome *brief_status; /* Answers StatusQuery.brief until `brief_until_ms`. */
    uint64_t brief_until_ms;

    char name[];
};

static inline void job_touch(struct job *job)
{
    record_touch(&job->core->writeback, &job->record);
}

struct job *job_find(struct core *core, const char *name);

/* Finds or makes the job, for one more session. Returns NULL if out of memory. */
struct job *job_acquire(struct core *core, const char *name);
void job_release(struct job *job);

/* Returns the error for a request about a job that does not exist. */
struct outcome *job_unknown(const char *name);

/* Returns whether the job has nothing that would outlive its sessions. */
bool job_is_empty(const struct job *job);

/* Deletes the job's generation, keys and history. It must have no members and no waits. */
void job_empty(struct job *job);

/* Frees a job that has no sessions. */
void job_free(struct job *job);

/* Returns the latest generation if it still has members, whatever its verdict. Else NULL. */
struct generation *job_running(const struct job *job);

/* Forgets the restarts and failures of the last run, because a new run takes over the name. */
void job_start_afresh(struct job *job);
