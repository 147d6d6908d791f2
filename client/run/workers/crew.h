/*
 * This node's workers of one generation, or of several if some survive: starts them with their
 * gateway, carries their output, tells the store how each ends, and stops them.
 */
#pragma once

#include "link/link.h"
#include "run/diagnosis/sampler.h"
#include "run/workers/keeper.h"

struct crew;

struct crew_config {
    struct event_base *base;
    struct link *link;
    struct keeper *keeper;
    const struct launch *launch;
    struct master *master; /* Settled for this generation. */
    uint32_t attempt;
    bool hosts_store;
    struct event *ended; /* Made active when crew_state() or another of its facts changes. */
};

enum crew_state {
    CREW_WORKING,
    CREW_GONE,      /* No worker or descendant of one is left. */
    CREW_STUCK,     /* Some outlived SIGKILL. */
    CREW_ABANDONED, /* The keeper was killed. */
};

/* The first worker here that failed. */
struct failure {
    struct text sentence; /* "rank 3 (node7) exited with code 3" */
    uint32_t exit_code;
    struct blob *detail;
    char *error_file; /* What its error file holds, or NULL. */
};

/* The workers start from the loop. Those that cannot count as failed. NULL without memory. */
struct crew *crew_new(const struct crew_config *config, const Wire__Joined *joined);

/* Call it while the link is still there. No call refers to the crew afterwards. Accepts NULL. */
void crew_free(struct crew *crew);

enum crew_state crew_state(const struct crew *crew);

/* NULL if none has. */
const struct failure *crew_failure(const struct crew *crew);

/* For the link's events. NULL if the crew could not start. */
struct gateway *crew_gateway(const struct crew *crew);
struct sampler *crew_sampler(const struct crew *crew);

/* After `delay_ms`, asks the workers to end; after the grace period, kills them. */
void crew_stop(struct crew *crew, uint32_t delay_ms);

/* The same, with the signal that the launcher got. Their ends then spend no restart. */
void crew_preempt(struct crew *crew, int signal, pid_t sender);

/* Kills them at once, with no chance to save. The store hears of no failure. */
void crew_kill(struct crew *crew);

/*
 * Says that the node's work is over: done, or preempted. With a `handler` that has a deadline, and
 * the result is as from link_send(). Without, it is repeated until the store has it, and NULL.
 */
struct link_call *crew_sign_off(struct crew *crew, link_reply_handler *handler, void *context);

/* Tells the store of workers that a debugger has stopped or released, which no signal reports. */
void crew_check_stopped(struct crew *crew);

/* With --restart-scope=rank, these are the steps from a loss to the next generation. */

/* Ends the workers' world, so that they rejoin. */
void crew_await_rejoins(struct crew *crew);

/* Whether all that run have done so, and nothing is left of the others. If not, names the rest. */
bool crew_survivors_wait(const struct crew *crew);
void crew_name_laggards(const struct crew *crew, struct text *text);

/* The generation is over. crew_survivors() then describes them for a join, while they are of use.
 */
void crew_hold_survivors(struct crew *crew);
const Wire__Survivors *crew_survivors(const struct crew *crew);

/* Gives them their new world, and starts the other workers. */
void crew_resume(struct crew *crew, const struct crew_config *config, const Wire__Joined *joined);

void crew_resume_output(struct crew *crew);
