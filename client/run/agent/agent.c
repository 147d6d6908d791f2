/* Creates the agent, steps its state machine, and takes in signals and local failures. */
#include <errno.h>

#include "link/timer.h"
#include "run/agent/state.h"
#include "run/os/process.h"
#include "run/output/error_file.h"
#include "run/output/say.h"

void agent_on_decided(struct agent *agent)
{
    rendezvous_client_stop(&agent->rendezvous);
    /* Without a signal this launcher stays for its store, and the job may go on there. */
    store_stop_when_idle(agent->config.store, agent->fsm.signalled);
    agent_schedule_step(agent);
}

void agent_report_failure(struct agent *agent, const char *reason)
{
    const struct failure *failure = agent_failure(agent);
    say("%s", reason);
    if (failure != NULL) {
        say("before that, %s", failure->sentence.chars);
    }
    if (failure != NULL && failure->detail != NULL) {
        say_quoting(failure->detail->data, failure->detail->size);
    }
    error_file_write(agent->link, NULL, reason, NULL, 0, agent->fsm.exit_code);
    agent_on_decided(agent);
}

void agent_fail(struct agent *agent, enum fatal_error cause, const char *reason)
{
    const struct failure *failure = agent_failure(agent);
    if (fsm_on_fatal_error(&agent->fsm, cause, failure != NULL ? failure->exit_code : 0)) {
        agent_report_failure(agent, reason);
    }
    agent_schedule_step(agent);
}

void agent_give_up(struct agent *agent, const char *reason)
{
    agent_fail(agent, FATAL_LOCAL, reason);
}

void agent_on_store_died(struct agent *agent)
{
    agent_fail(agent, FATAL_STATE_LOST, "the job cannot go on, as its private store has died");
}

/* A worker group learns of the keeper's death by itself, after it has reaped the workers. */
void agent_on_keeper_died(struct agent *agent)
{
    if (agent->worker_group == NULL) {
        agent_give_up(agent, "muster-keeper was killed, so this node can start no workers");
    }
}

void agent_preempt(struct agent *agent, int signal, pid_t sender)
{
    if (!agent->fsm.signalled) {
        say("got %s; stopping", SIGNAL_NAME(signal));
    }
    fsm_on_signal(&agent->fsm, signal);
    agent_on_decided(agent);
    if (agent->worker_group != NULL) {
        worker_group_preempt(agent->worker_group, signal, sender);
    }
}

static enum store_state store_state_of(struct link *link)
{
    if (link_has_expired(link)) {
        return STORE_SESSION_EXPIRED;
    }
    if (link_connect_error(link) == NULL) {
        return link_write_error(link) != NULL ? STORE_IS_FULL : STORE_SERVES;
    }
    if (link_welcome(link) == NULL) {
        return STORE_NOT_REACHED_YET;
    }
    bool has_ended = link_welcome(link)->is_private && link_found_port_closed(link);
    return has_ended ? STORE_HAS_ENDED : STORE_UNREACHABLE;
}

static struct fsm_input read_input(const struct agent *agent)
{
    bool workers_run = agent_has_workers(agent);
    return (struct fsm_input){
        .now_ms = clock_now_ms(),
        .store = store_state_of(agent->link),
        .renewed_ms = link_renewed_ms(agent->link),
        .hold_ms = job_clock_hold_ms(link_clock(agent->link)),
        .workers_run = workers_run,
        .failure_code = agent_failure(agent) != NULL ? agent_failure(agent)->exit_code : 0,
        .survivors_wait = workers_run && worker_group_survivors_wait(agent->worker_group),
        .gateway_is_needed =
            !workers_run && agent_gateway(agent) != NULL && gateway_is_needed(agent_gateway(agent)),
        .is_reporting_end = agent->is_reporting_end || control_is_acting(agent->control),
    };
}

static void check_worker_group(struct agent *agent)
{
    if (agent->worker_group != NULL && agent->fsm.exit_code == UNDECIDED &&
        worker_group_state(agent->worker_group) == WORKER_GROUP_KEEPER_LOST) {
        agent_give_up(agent, "muster-keeper was killed, and the workers with it");
    }
}

static void announce_pause(struct agent *agent, const struct fsm_input *input)
{
    bool paused = input->now_ms >= agent->run_until_ms;
    if (input->workers_run && !agent->fsm.killed && paused != agent->said_pause) {
        say(paused ? "pausing the workers, as neither the store nor the job's witnesses confirm "
                     "that their ranks are still theirs"
                   : "the workers go on");
        agent->said_pause = paused;
    }
}

static void on_step(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct agent *agent = argument;
    check_worker_group(agent);
    agent_start_deferred_generation(agent);
    for (enum action action = ACTION_JOIN; action != ACTION_WAIT && agent->link != NULL;) {
        struct fsm_input input = read_input(agent);
        action = fsm_step(&agent->fsm, &input);
        if (action == ACTION_WAIT && input.workers_run) {
            agent_renew_run_deadline(agent);
            announce_pause(agent, &input);
        }
        agent_perform(agent, action, &input);
    }
    if (agent->fsm.wake_ms != NEVER) {
        timer_start(&agent->wake_timer, clock_left_ms(agent->fsm.wake_ms));
    }
}

static void on_long_wait(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    (void)argument;
    say("this node's workers are done; waiting for those of the other nodes");
}

static void on_standbys_changed(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    const struct agent *agent = argument;
    if (agent->link != NULL) {
        link_send_heartbeat(agent->link);
    }
}

void agent_resume_output(struct agent *agent)
{
    if (agent->worker_group != NULL) {
        worker_group_resume_output(agent->worker_group);
    }
}

const struct agent_fsm *agent_fsm(const struct agent *agent)
{
    return &agent->fsm;
}

struct agent *agent_new(const struct agent_config *config, int *exit_code)
{
    const struct options *options = config->launch->options;
    struct agent *agent = calloc(1, sizeof *agent);
    *exit_code = EXIT_FAILURE;
    if (agent == NULL) {
        say("out of memory");
        return NULL;
    }
    agent->config = *config;
    agent->run_until_ms = NEVER;
    fsm_init(&agent->fsm,
             &(struct fsm_config){
                 /*
                  * No other node waits for a standalone one, so its lease never ends and Ctrl-Z is
                  * safe.
                  */
                 .lease_ms = config->store->kind == STORE_ALONE ? INT32_MAX : options->lease_ms,
                 .join_timeout_ms = options->join_timeout_ms,
                 .grace_ms = options->grace_ms,
                 .node_rank = options->node_rank,
                 .pin_is_optional = !options_are_static(options),
                 .keep_survivors = options->keep_survivors,
                 .replaces_ranks = options->replaces_ranks,
             });
    evtimer_assign(&agent->step, config->base, on_step, agent);
    evtimer_assign(&agent->wake_timer, config->base, on_step, agent);
    evtimer_assign(&agent->wait_timer, config->base, on_long_wait, agent);
    evtimer_assign(&agent->standbys_changed, config->base, on_standbys_changed, agent);
    keeper_watch_standbys(config->keeper, config->base, &agent->standbys_changed);
    master_init(&agent->master, options, config->store);
    muster_error error;
    agent->witness_rpc = witness_rpc_new(config->base, &agent->fsm.fencing, &agent->step);
    if ((agent->witness_rpc != NULL ? agent_connect(agent, &error) : error_no_memory(&error)) !=
        MUSTER_OK) {
        say("%s", error.message);
        *exit_code = error.status == MUSTER_INVALID ? EXIT_USAGE : EXIT_FAILURE;
        agent_free(agent);
        return NULL;
    }
    agent->control = control_new(&(struct control_config){
        .base = config->base,
        .link = agent->link,
        .store = {.addr = config->store->addr.chars,
                  .job = config->launch->job,
                  .credentials = config->store->credentials},
        .job = config->launch->run_id,
        .acted = &agent->step,
    });
    if (agent->control == NULL) {
        say("note: storectl will need an address on this node: cannot open a socket (%s)",
            strerror(errno));
    }
    rendezvous_client_init(&agent->rendezvous, config->base, agent->link, config->launch,
                           &agent->master, agent_on_join_reply, agent);
    agent_schedule_step(agent);
    return agent;
}

void agent_free(struct agent *agent)
{
    if (agent->link != NULL) {
        rendezvous_client_stop(&agent->rendezvous);
    }
    agent_close(agent);
    keeper_watch_standbys(agent->config.keeper, NULL, NULL);
    event_del(&agent->standbys_changed);
    event_del(&agent->step);
    event_del(&agent->wake_timer);
    blob_drop(agent->deferred_join);
    fsm_free(&agent->fsm);
    free(agent);
}
