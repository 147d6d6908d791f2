/*
 * This node's workers of one generation, or of several if some survive: starts them with their
 * gateway, carries their output, tells the store how each ends, and stops them.
 */
#pragma once

#include "link/link.h"
#include "run/diagnosis/sampler.h"
#include "run/workers/keeper.h"

struct worker_group;

struct worker_group_config {
    struct event_base *base;
    struct link *link;
    struct keeper *keeper;
    const struct launch *launch;
    struct master *master; /* Settled for this generation. */
    uint32_t attempt;
    bool hosts_store;
    struct event
        *ended; /* Made active when worker_group_state() or another of its facts changes. */
};

enum worker_group_state {
    WORKER_GROUP_RUNNING,
    WORKER_GROUP_EXITED,      /* No worker or descendant of one is left. */
    WORKER_GROUP_STUCK,       /* Some outlived SIGKILL. */
    WORKER_GROUP_KEEPER_LOST, /* The keeper was killed. */
};

/* The first worker here that failed. */
struct failure {
    struct text sentence; /* "rank 3 (node7) exited with code 3" */
    uint32_t exit_code;
    struct blob *detail;
    char *error_file; /* What its error file holds, or NULL. */
};

/* The workers start from the loop. Those that cannot count as failed. NULL without memory. */
struct worker_group *worker_group_new(const struct worker_group_config *config,
                                      const Wire__Joined *joined);

/* Call it while the link is still there. No call refers to the crew afterwards. Accepts NULL. */
void worker_group_free(struct worker_group *group);

enum worker_group_state worker_group_state(const struct worker_group *group);

/* NULL if none has. */
const struct failure *worker_group_failure(const struct worker_group *group);

/* For the link's events. NULL if the crew could not start. */
struct gateway *worker_group_gateway(const struct worker_group *group);
struct sampler *worker_group_sampler(const struct worker_group *group);

/* After `delay_ms`, asks the workers to end; after the grace period, kills them. */
void worker_group_stop(struct worker_group *group, uint32_t delay_ms);

/* The same, with the signal that the launcher got. Their ends then spend no restart. */
void worker_group_preempt(struct worker_group *group, int signal, pid_t sender);

/* Kills them at once, with no chance to save. The store hears of no failure. */
void worker_group_kill(struct worker_group *group);

/*
 * Says that the node's work is over: done, or preempted. With a `handler` that has a deadline, and
 * the result is as from link_send(). Without, it is repeated until the store has it, and NULL.
 */
struct link_call *worker_group_leave(struct worker_group *group, link_reply_handler *handler,
                                     void *context);

/* Tells the store of workers that a debugger has stopped or released, which no signal reports. */
void worker_group_check_stopped(struct worker_group *group);

/* With --restart-scope=rank, these are the steps from a loss to the next generation. */

/* Ends the workers' world, so that they rejoin. */
void worker_group_await_rejoins(struct worker_group *group);

/* Whether all that run have done so, and nothing is left of the others. If not, names the rest. */
bool worker_group_survivors_wait(const struct worker_group *group);
void worker_group_describe_stragglers(const struct worker_group *group, struct text *text);

/* The generation is over. worker_group_survivors() then describes them for a join, while they are
 * of use.
 */
void worker_group_hold_survivors(struct worker_group *group);
const Wire__Survivors *worker_group_survivors(const struct worker_group *group);

/* Gives them their new world, and starts the other workers. */
void worker_group_resume(struct worker_group *group, const struct worker_group_config *config,
                         const Wire__Joined *joined);

void worker_group_resume_output(struct worker_group *group);
