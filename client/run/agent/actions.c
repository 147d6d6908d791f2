/* Performs the state machine's actions: joins, starts and stops the workers, and leaves. */
#include "link/timer.h"
#include "run/agent/state.h"
#include "run/output/say.h"

enum {
    /* Workers hear of an abort themselves, and get this long to report it. */
    ABORT_DELAY_MS = 3000,
    QUIET_WAIT_MS = 5000,
};

void agent_renew_run_deadline(struct agent *agent)
{
    uint64_t until_ms = fencing_deadline_ms(&agent->fsm.fencing, link_renewed_ms(agent->link));
    if (until_ms != agent->run_until_ms && !agent->fsm.killed) {
        agent->run_until_ms = until_ms;
        keeper_run_until(agent->config.keeper, until_ms);
    }
}

static void end_generation(struct agent *agent)
{
    evtimer_del(&agent->wait_timer);
    worker_group_free(agent->worker_group);
    agent->worker_group = NULL;
}

static void start_workers(struct agent *agent, const Wire__Joined *joined)
{
    struct worker_group_config config = {.base = agent->config.base,
                                         .link = agent->link,
                                         .keeper = agent->config.keeper,
                                         .launch = agent->config.launch,
                                         .master = &agent->master,
                                         .attempt = agent->attempts++,
                                         .hosts_store = agent->config.store->pid != 0,
                                         .ended = &agent->step};
    if (agent_has_workers(agent)) {
        worker_group_resume(agent->worker_group, &config, joined);
        return;
    }
    end_generation(agent);
    agent->worker_group = worker_group_new(&config, joined);
    if (agent->worker_group == NULL) {
        agent_give_up(agent, "out of memory");
    }
}

/* Survivors that cannot be kept get no grace period, because their ranks already run elsewhere. */
void agent_start_generation(struct agent *agent, const Wire__Joined *joined)
{
    agent->said_lost = 0;
    agent->said_recovery = (struct phrase){""};
    agent->said_awaited = agent->said_pause = false;
    agent->whole_restart = (struct text){0};
    if (!master_accept_choice(&agent->master, joined)) {
        agent_give_up(agent, "the store chose no MASTER_ADDR; upgrade musterd, and run this "
                             "release of muster-run on every node");
        return;
    }
    agent_renew_run_deadline(agent);
    if (!agent_has_workers(agent) ||
        (joined->keeps_survivors && worker_group_survivors(agent->worker_group) != NULL)) {
        start_workers(agent, joined);
        return;
    }
    say("restarting this node's survivors too, as %s",
        joined->whole_restart[0] != '\0' ? joined->whole_restart : "their ranks have been taken");
    worker_group_kill(agent->worker_group);
    agent->deferred_join = message_encode(&joined->base);
    if (agent->deferred_join == NULL) {
        agent_give_up(agent, "out of memory");
    }
}

void agent_start_deferred_generation(struct agent *agent)
{
    struct blob *deferred_join = agent->deferred_join;
    if (deferred_join == NULL || agent_has_workers(agent)) {
        return;
    }
    agent->deferred_join = NULL;
    struct arena arena = {0};
    const Wire__Joined *joined =
        message_decode(&wire__joined__descriptor, deferred_join->data, deferred_join->size, &arena);
    if (joined == NULL) {
        agent_give_up(agent, "out of memory");
    } else if (agent->fsm.verdict == WIRE__NOTICE__VERDICT__RUNNING && !agent->fsm.stopped &&
               agent->fsm.exit_code == UNDECIDED) {
        start_workers(agent, joined);
    }
    arena_free(&arena);
    blob_drop(deferred_join);
}

/*
 * Witnesses are needed only if the job could go on without a node: restart, shrink or lose ranks.
 */
static bool needs_witnesses(const struct agent *agent)
{
    const struct options *options = agent->config.launch->options;
    return agent->config.store->kind != STORE_ALONE &&
           (options->max_restarts > 0 || options->min_nodes < options->max_nodes ||
            options->keep_survivors);
}

static const Wire__Survivors *survivors_to_tell(struct agent *agent)
{
    if (agent->whole_restart.length == 0) {
        return agent_has_workers(agent) ? worker_group_survivors(agent->worker_group) : NULL;
    }
    wire__survivors__init(&agent->no_survivors);
    agent->no_survivors.number = agent->fsm.number;
    agent->no_survivors.whole_restart = agent->whole_restart.chars;
    return &agent->no_survivors;
}

static void join(struct agent *agent)
{
    const struct agent_fsm *fsm = &agent->fsm;
    rendezvous_client_start(&agent->rendezvous,
                            &(struct rendezvous_params){
                                .survivors = survivors_to_tell(agent),
                                .pin = fsm->pin,
                                .last_node = fsm->last_node,
                                .run = fsm->fencing.run,
                                .witness_rpc = needs_witnesses(agent) ? agent->witness_rpc : NULL,
                                .checker = agent->checker,
                            });
}

static void on_end_reported(void *context, const Wire__Reply *reply)
{
    (void)reply;
    struct agent *agent = context;
    agent->is_reporting_end = false;
    agent_schedule_step(agent);
}

static void report_outage(struct agent *agent, enum store_state store)
{
    const char *trouble = link_connect_error(agent->link);
    struct text reason = {0};
    text_add(&reason, "the job cannot go on, as its store has %s for %s: %s",
             trouble != NULL ? "been gone" : "taken no changes", DURATION(agent->fsm.outage_ms),
             trouble != NULL ? trouble : agent->store_full_reason.chars);
    if (store == STORE_HAS_ENDED) {
        text_add(&reason, "; it ended with the launcher that hosted it, as a standing musterd "
                          "would not");
    }
    agent_report_failure(agent, reason.chars);
}

void agent_close(struct agent *agent)
{
    end_generation(agent);
    master_release(&agent->master);
    witness_rpc_free(agent->witness_rpc);
    agent->witness_rpc = NULL;
    checker_free(agent->checker);
    agent->checker = NULL;
    control_free(agent->control);
    agent->control = NULL;
    link_free(agent->link);
    agent->link = NULL;
}

void agent_perform(struct agent *agent, enum action action, const struct fsm_input *input)
{
    switch (action) {
    case ACTION_WAIT:
        break;
    case ACTION_JOIN:
        join(agent);
        break;
    case ACTION_RELEASE:
        link_send_heartbeat(agent->link);
        break;
    case ACTION_RENEW_SESSION:
        say("the store gave this node up after its lease had run out; joining again");
        control_hang_up(agent->control);
        link_start_over(agent->link);
        break;
    case ACTION_ASK_WITNESSES:
        witness_rpc_ask(agent->witness_rpc);
        break;
    case ACTION_AWAIT_REJOINS:
        worker_group_await_rejoins(agent->worker_group);
        break;
    case ACTION_HOLD_SURVIVORS:
        worker_group_hold_survivors(agent->worker_group);
        break;
    case ACTION_RESTART_WHOLE:
        worker_group_describe_stragglers(agent->worker_group, &agent->whole_restart);
        text_add(&agent->whole_restart, " did not rejoin within %s",
                 DURATION(agent->fsm.config.grace_ms));
        say("restarting the whole job, as %s", agent->whole_restart.chars);
        break;
    case ACTION_STOP_WORKERS:
        worker_group_stop(agent->worker_group, agent->fsm.aborted ? ABORT_DELAY_MS : 0);
        break;
    case ACTION_KILL_WORKERS:
        if (agent->fsm.exit_code == UNDECIDED) {
            say("the job has gone on without this node; killing its workers");
        }
        worker_group_kill(agent->worker_group);
        break;
    case ACTION_REPORT_DONE:
        worker_group_leave(agent->worker_group, NULL, NULL);
        timer_start(&agent->wait_timer, QUIET_WAIT_MS);
        break;
    case ACTION_REPORT_PREEMPTED:
        agent->is_reporting_end =
            agent->worker_group != NULL &&
            worker_group_leave(agent->worker_group, on_end_reported, agent) != NULL;
        break;
    case ACTION_END_GENERATION:
        end_generation(agent);
        break;
    case ACTION_GIVE_UP:
        report_outage(agent, input->store);
        break;
    case ACTION_LEAVE:
        agent_close(agent);
        event_active(agent->config.left, 0, 0);
        break;
    }
}
