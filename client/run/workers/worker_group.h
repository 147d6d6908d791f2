/*
 * A worker group, as in torchelastic, is this node's workers of one generation, or of several if
 * some survive. It starts them with their gateway, carries their output, tells the store how each
 * ends, and stops them.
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
    struct master *master; /* The address that the store chose for this generation. */
    uint32_t attempt;
    bool hosts_store;
    struct event *ended; /* Made active whenever the group's state, failure or survivors change. */
};

enum worker_group_state {
    WORKER_GROUP_RUNNING,
    WORKER_GROUP_EXITED,      /* No worker or descendant of one is left. */
    WORKER_GROUP_STUCK,       /* Some process has outlived SIGKILL. */
    WORKER_GROUP_KEEPER_LOST, /* The keeper was killed. */
};

/* The first worker here that failed. */
struct failure {
    struct text sentence; /* "rank 3 (node7) exited with code 3" */
    uint32_t exit_code;
    struct blob *detail;
    char *error_file; /* What its error file holds, or NULL. */
};

/*
 * The workers start from the loop, and any that cannot start counts as failed. NULL without memory.
 */
struct worker_group *worker_group_new(const struct worker_group_config *config,
                                      const Wire__Joined *joined);

/* Call it while the link is still there. No call refers to the group afterwards. Accepts NULL. */
void worker_group_free(struct worker_group *group);

enum worker_group_state worker_group_state(const struct worker_group *group);

/* Returns the first failure, or NULL if no worker has failed. */
const struct failure *worker_group_failure(const struct worker_group *group);

/* These are for passing on the link's events. They return NULL if the group could not start. */
struct gateway *worker_group_gateway(const struct worker_group *group);
struct sampler *worker_group_sampler(const struct worker_group *group);

/* After `delay_ms`, asks the workers to end; after the grace period, kills them. */
void worker_group_stop(struct worker_group *group, uint32_t delay_ms);

/* Stops the workers with the signal that the launcher got. Their exits then spend no restart. */
void worker_group_preempt(struct worker_group *group, int signal, pid_t sender);

/* Kills them at once, with no chance to save. The store hears of no failure. */
void worker_group_kill(struct worker_group *group);

/*
 * Tells the store that the node is done, or preempted. With a `handler`, the request has a deadline
 * and the result is that of link_send(). Without one, it is repeated until the store has it, and
 * the result is NULL.
 */
struct link_call *worker_group_leave(struct worker_group *group, link_reply_handler *handler,
                                     void *context);

/* Tells the store of workers that a debugger has stopped or released, which no signal reports. */
void worker_group_check_stopped(struct worker_group *group);

/* With --restart-scope=rank, these are the steps from a loss to the next generation. */

/* Ends the workers' world, so that they rejoin. */
void worker_group_await_rejoins(struct worker_group *group);

/*
 * The first returns whether every running worker has rejoined, and nothing is left of the others.
 * The second names the workers for which that is not so.
 */
bool worker_group_survivors_wait(const struct worker_group *group);
void worker_group_describe_stragglers(const struct worker_group *group, struct text *text);

/*
 * Keeps the survivors past the generation's end. worker_group_survivors() then describes them for a
 * join, and returns NULL once they cannot be kept.
 */
void worker_group_hold_survivors(struct worker_group *group);
const Wire__Survivors *worker_group_survivors(const struct worker_group *group);

/* Gives the survivors their new world, and starts the other workers. */
void worker_group_resume(struct worker_group *group, const struct worker_group_config *config,
                         const Wire__Joined *joined);

void worker_group_resume_output(struct worker_group *group);
