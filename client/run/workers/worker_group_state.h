/*
 * Shared by the parts of a worker group: worker_group.c starts and stops the workers, failures.c
 * reports how they end, and survivors.c keeps them from one generation to the next.
 */
#pragma once

#include "run/diagnosis/hangs.h"
#include "run/output/error_file.h"
#include "run/spawn/redirects.h"
#include "run/workers/oom.h"
#include "run/workers/reports.h"
#include "run/workers/worker_group.h"

enum stop_stage {
    STOP_NOT_REQUESTED,
    STOP_SCHEDULED,
    STOP_SIGNALLED,
    STOP_KILLED,
    STOP_STAGES
};

enum worker_state {
    WORKER_NOT_RUNNING,
    WORKER_SPAWNING, /* The keeper has been asked for its process. */
    WORKER_RUNNING,
    WORKER_STATES
};

struct worker {
    struct worker_group *group;
    enum worker_state state;
    pid_t pid;     /* 0 unless it is running. */
    pid_t session; /* The session of its latest process, until that session is empty. */
    uint32_t attempt;
    bool stopped;
    struct report report;
    struct error_file_reader *reader; /* Set while its report waits for its error file. */
};

struct worker_group {
    struct worker_group_config config;
    /* Has the first worker's ranks on its host. Its pointers are not the store's. */
    Wire__Joined joined;
    struct gateway *gateway;
    struct redirects *redirects;
    struct worker_watchdog *watchdog;
    struct sampler *sampler;
    struct hangs hangs;
    struct oom_watch oom;

    enum worker_group_state state;
    enum stop_stage stop_stage;
    int preempted_by, last_signal;
    struct event stop_timer, orphan_timer;
    struct failure failure;
    struct worker *culprit; /* The worker whose failure that is. */
    /* The first worker that failed because of a peer, while the store looks for that peer. */
    struct secondary_failure {
        struct link_call *call;
        uint32_t local_rank;
        int status;
    } secondary;
    struct reports reports;
    struct report warning, final_report;
    uint32_t next_to_start; /* The local rank that is spawned next. */
    uint32_t running, reading;
    bool all_exited; /* The keeper has no process left. */

    /* With --restart-scope=rank. */
    uint64_t resumed_ms; /* When the survivors resumed; 0 in the group's first generation. */
    uint32_t first_attempt;
    bool awaits_rejoins;
    struct event rejoin_timer;
    struct ranks replaced, survivor_ranks;
    Wire__Ranks wire_replaced, wire_survivor_ranks;
    Wire__Survivors survivors; /* Its number is 0 unless they are held. */
    struct worker workers[];
};

/* worker_group.c */
void worker_group_describe_clean_exit(const struct worker_group *group, struct report *report);
void worker_group_finish_if_empty(struct worker_group *group);

/* Opens the generation's gateway, and starts every worker that is not running. */
void worker_group_start(struct worker_group *group, const struct worker_group_config *config,
                        const Wire__Joined *joined);

/* Returns whether the node carries on: nothing has begun to stop or restart its workers. */
static inline bool worker_group_is_healthy(const struct worker_group *group)
{
    return group->stop_stage == STOP_NOT_REQUESTED && !group->awaits_rejoins &&
           (group->culprit == NULL || group->config.launch->options->keep_survivors);
}

/* failures.c */
void failures_note_start(struct worker *worker, uint32_t exit_code, const char *why);
enum worker_end failures_note_exit(struct worker_group *group, uint32_t local_rank, int status);
void failures_note_stuck(void *owner, uint32_t local_rank, const char *cause, uint32_t exit_code);
void failures_note_mpi(void *owner, const struct mpi_failure *failure);
void failures_note_hang(void *owner, uint32_t local_rank, const Wire__Inspection *found);

/*
 * Handles a worker that rejoins although no rank was lost. Ends the generation, and blames whoever
 * the store finds.
 */
void failures_note_rejoin(struct worker_group *group, uint32_t local_rank);

/* These stop waiting for the root cause, or also for error files, and report what is known. */
void failures_stop_root_cause_query(struct worker_group *group);
void failures_flush(struct worker_group *group);

/* Sends what it can, and then frees and forgets all failures. */
void failures_clear(struct worker_group *group);

/* survivors.c */
void survivors_init(struct worker_group *group);
void survivors_dismiss(struct worker_group *group);
void survivors_note_exit(struct worker_group *group, uint32_t local_rank);
void survivors_note_rejoins(void *owner);
