/*
 * The agent is this node's part in the job, from its first join until it has left, like
 * torchelastic's ElasticAgent. It performs the actions that fsm.h decides, and tells the user.
 */
#pragma once

#include <event2/event.h>

#include "run/agent/fsm.h"
#include "run/store/store.h"
#include "run/workers/keeper.h"

struct agent;

/* Everything that the config points to must outlive the agent. */
struct agent_config {
    struct event_base *base;
    const struct launch *launch;
    struct keeper *keeper;
    struct store *store;
    struct event *left; /* Made active once the agent has left the job. */
};

/* On failure it prints the reason, sets `exit_code` and returns NULL. */
struct agent *agent_new(const struct agent_config *config, int *exit_code);
void agent_free(struct agent *agent);

/* Stops the workers and leaves the job, because the launcher got a terminating signal. */
void agent_preempt(struct agent *agent, int signal, pid_t sender);

void agent_on_store_died(struct agent *agent);
void agent_on_keeper_died(struct agent *agent);
void agent_give_up(struct agent *agent, const char *reason);
void agent_resume_output(struct agent *agent);

const struct agent_fsm *agent_fsm(const struct agent *agent);
