/* A job: a namespace with its keys, its current generation and the claims on the next. */
#pragma once

#include "server/core/hold.h"
#include "server/core/members/absence.h"
#include "server/core/members/generation.h"
#include "server/core/members/lobby.h"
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
    struct lobby lobby;
    struct generation *generation; /* The latest, even if it is over. NULL before the first. */
    uint64_t attempt[ATTEMPT_PARTS];
    uint32_t restarts;
    bool restarting;     /* Its launchers were told to join again. */
    bool lobby_was_lost; /* With a store, since the last generation formed. */
    struct ending ending;
    uint64_t evicted[EVICTIONS_KEPT]; /* Identity.process of the latest launchers to be evicted. */
    struct absence absence;
    struct suspects suspects;
    struct hold hold;
    struct history history;
    struct links links;

    char name[];
};

static inline void job_touch(struct job *job)
{
    record_touch(&job->core->ledger, &job->record);
}

struct job *job_find(struct core *core, const char *name);

/* Finds or makes the job, for one more session. NULL without memory. */
struct job *job_acquire(struct core *core, const char *name);
void job_release(struct job *job);

/* The answer to a question about a job that does not exist. */
struct outcome *job_unknown(const char *name);

/* Whether it has nothing that would outlive its sessions. */
bool job_is_empty(const struct job *job);

/* Makes it so. It must have no members and no waits. */
void job_empty(struct job *job);

/* Only for a job without sessions. */
void job_free(struct job *job);

/* The generation, if anyone is still in it. */
struct generation *job_running(const struct job *job);

/* A new run takes over the name: the last one's restarts and failures no longer count. */
void job_start_afresh(struct job *job);
