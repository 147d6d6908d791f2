/*
 * The state that the agent's parts share. agent.c runs the state machine, store_events.c feeds it
 * with what the store sends, and actions.c performs the actions that it returns.
 */
#pragma once

#include "run/agent/agent.h"
#include "run/agent/control.h"
#include "run/agent/rendezvous_client.h"
#include "run/workers/worker_group.h"

struct agent {
    struct agent_config config;
    struct agent_fsm fsm;
    struct link *link; /* NULL once we have left the job. */
    struct rendezvous_client rendezvous;
    struct master master;
    struct witness_rpc *witness_rpc;
    struct checker *checker; /* NULL without --check-nodes. */
    struct control *control; /* NULL if it could not be opened. */

    struct worker_group *worker_group; /* NULL between generations. */
    struct blob *deferred_join; /* An encoded Joined that waits until the old workers are killed. */
    struct text whole_restart;  /* Why no node may keep its survivors. The next join says so. */
    Wire__Survivors no_survivors;
    uint32_t attempts;
    uint64_t run_until_ms; /* The deadline that the keeper was last given. */
    bool is_reporting_end;

    /* What the user has been told, so that nothing is printed twice. */
    bool said_outage, said_pause, said_awaited;
    uint32_t said_lost;
    struct phrase said_recovery, said_swap;
    struct phrase store_full_reason; /* The store's reason for taking no change, or empty. */

    /* Handlers free nothing. Each makes `step` active, and that acts on the new state. */
    struct event step, wake_timer, wait_timer, standbys_changed;
};

static inline void agent_schedule_step(struct agent *agent)
{
    event_active(&agent->step, EV_TIMEOUT, 0);
}

static inline bool agent_has_workers(const struct agent *agent)
{
    return agent->worker_group != NULL &&
           worker_group_state(agent->worker_group) == WORKER_GROUP_RUNNING;
}

static inline struct gateway *agent_gateway(const struct agent *agent)
{
    return agent->worker_group != NULL ? worker_group_gateway(agent->worker_group) : NULL;
}

static inline const struct failure *agent_failure(const struct agent *agent)
{
    return agent->worker_group != NULL ? worker_group_failure(agent->worker_group) : NULL;
}

/* agent.c */

/* Stops joining and lets the private store end. Call it when the exit code has been decided. */
void agent_on_decided(struct agent *agent);

/* Prints `reason` and this node's first failure, for when the store cannot give its verdict. */
void agent_report_failure(struct agent *agent, const char *reason);

/* Decides to exit, and prints `reason`, unless the exit code is decided already. */
void agent_fail(struct agent *agent, enum fatal_error cause, const char *reason);

/* store_events.c */

/* Opens the link to the store, and with --check-nodes creates the checker. */
muster_status agent_connect(struct agent *agent, muster_error *error);
void agent_on_join_reply(void *owner, const Wire__Reply *reply);

/* actions.c */

void agent_perform(struct agent *agent, enum action action, const struct fsm_input *input);

/*
 * Starts the workers of a new generation. If survivors of the last one cannot be kept, it kills
 * them first, and agent_start_deferred_generation() starts the workers once they are gone.
 */
void agent_start_generation(struct agent *agent, const Wire__Joined *joined);
void agent_start_deferred_generation(struct agent *agent);

/* Tells the keeper until when the workers may run. */
void agent_renew_run_deadline(struct agent *agent);

/* Frees the workers, the sockets and the link. It may be called again. */
void agent_close(struct agent *agent);
