/*
 * Shared by the parts of a crew: crew.c starts and stops the workers, failures.c reports how they
 * end, and survivors.c keeps them from one generation to the next.
 */
#pragma once

#include "run/diagnosis/hangs.h"
#include "run/output/error_file.h"
#include "run/output/outlets.h"
#include "run/workers/crew.h"
#include "run/workers/oom.h"
#include "run/workers/reports.h"

enum urgency {
    LEFT_ALONE,
    EXPECTED_TO_END,
    ASKED_TO_END,
    KILLED,
};

struct member {
    struct crew *crew;
    pid_t pid;     /* 0 unless it is running. */
    pid_t session; /* Of its latest process, until nothing is left of that. */
    uint32_t attempt;
    bool stopped;
    struct report report;
    struct error_file_reader *reader; /* While its report waits for its error file. */
};

struct crew {
    struct crew_config config;
    Wire__Joined joined; /* With the first worker's place on its host, and without pointers. */
    struct gateway *gateway;
    struct outlets *outlets;
    struct watchdog *watchdog;
    struct sampler *sampler;
    struct hangs hangs;
    struct oom_watch oom;

    enum crew_state state;
    enum urgency urgency;
    int preempted_by;
    struct event urgency_timer, sweep_timer;
    struct failure failure;
    struct member *culprit; /* Whose failure that is. */
    /* The first worker to fail for want of a peer, while the store looks for that peer. */
    struct bystander {
        struct link_call *call;
        uint32_t local_rank;
        int status;
    } bystander;
    struct reports reports;
    struct report warning, sign_off;
    uint32_t ordered; /* So many members have had their turn to start. */
    uint32_t running, reading;
    bool emptied; /* The keeper has nobody left. */

    /* With --restart-scope=rank. */
    uint64_t resumed_ms; /* 0 in its first generation. */
    uint32_t first_attempt;
    bool is_between_worlds;
    struct event round_timer;
    struct ranks replaced, survivor_ranks;
    Wire__Ranks wire_replaced, wire_survivor_ranks;
    Wire__Survivors survivors; /* Its number is 0 unless they are held. */
    struct member members[];
};

/* crew.c */
void crew_describe_good_leave(const struct crew *crew, struct report *report);
void crew_finish_if_gone(struct crew *crew);

/* Opens the generation's gateway, and starts every worker that is not running. */
void crew_start(struct crew *crew, const struct crew_config *config, const Wire__Joined *joined);

/* Whether the node goes on after what has happened so far. */
static inline bool crew_carries_on(const struct crew *crew)
{
    return crew->urgency == LEFT_ALONE && !crew->is_between_worlds &&
           (crew->culprit == NULL || crew->config.launch->options->keep_survivors);
}

/* failures.c */
void failures_note_start(struct member *member, uint32_t exit_code, const char *why);
enum worker_end failures_note_exit(struct crew *crew, uint32_t local_rank, int status);
void failures_note_stuck(void *owner, uint32_t local_rank, const char *cause, uint32_t exit_code);
void failures_note_mpi(void *owner, const struct mpi_failure *failure);
void failures_note_hang(void *owner, uint32_t local_rank, const Wire__Inspection *found);

/* A worker has left its world of its own accord. Ends the generation, for whoever is to blame. */
void failures_note_rejoin(struct crew *crew, uint32_t local_rank);

/* These report what they were holding back, with what is known by now. */
void failures_stop_inquiring(struct crew *crew);
void failures_flush(struct crew *crew);

/* Frees and forgets them all. */
void failures_clear(struct crew *crew);

/* survivors.c */
void survivors_init(struct crew *crew);
void survivors_dismiss(struct crew *crew);
void survivors_note_exit(struct crew *crew, uint32_t local_rank);
void survivors_note_rejoins(void *owner);
