/*
 * Shared by the parts of a crew: worker_group.c starts and stops the workers, failures.c reports
 * how they end, and survivors.c keeps them from one generation to the next.
 */
#pragma once

#include "run/diagnosis/hangs.h"
#include "run/output/error_file.h"
#include "run/output/redirects.h"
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
    pid_t session; /* Of its latest process, until nothing is left of that. */
    uint32_t attempt;
    bool stopped;
    struct report report;
    struct error_file_reader *reader; /* While its report waits for its error file. */
};

struct worker_group {
    struct worker_group_config config;
    Wire__Joined joined; /* With the first worker's place on its host, and without pointers. */
    struct gateway *gateway;
    struct redirects *redirects;
    struct worker_watchdog *watchdog;
    struct sampler *sampler;
    struct hangs hangs;
    struct oom_watch oom;

    enum worker_group_state state;
    enum stop_stage stop_stage;
    int preempted_by;
    struct event stop_timer, orphan_timer;
    struct failure failure;
    struct worker *culprit; /* Whose failure that is. */
    /* The first worker to fail for want of a peer, while the store looks for that peer. */
    struct secondary_failure {
        struct link_call *call;
        uint32_t local_rank;
        int status;
    } secondary;
    struct reports reports;
    struct report warning, final_report;
    uint32_t next_to_start; /* So many members have had their turn to start. */
    uint32_t running, reading;
    bool all_exited; /* The keeper has nobody left. */

    /* With --restart-scope=rank. */
    uint64_t resumed_ms; /* 0 in its first generation. */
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

/* Whether the node goes on after what has happened so far. */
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

/* A worker has left its world of its own accord. Ends the generation, for whoever is to blame. */
void failures_note_rejoin(struct worker_group *group, uint32_t local_rank);

/* These report what they were holding back, with what is known by now. */
void failures_stop_root_cause_query(struct worker_group *group);
void failures_flush(struct worker_group *group);

/* Frees and forgets them all. */
void failures_clear(struct worker_group *group);

/* survivors.c */
void survivors_init(struct worker_group *group);
void survivors_dismiss(struct worker_group *group);
void survivors_note_exit(struct worker_group *group, uint32_t local_rank);
void survivors_note_rejoins(void *owner);
