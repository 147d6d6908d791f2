#include "run/agent/agent.h"

#include <errno.h>

#include "link/timer.h"
#include "run/control.h"
#include "run/agent/rendezvous.h"
#include "run/output/error_file.h"
#include "run/output/say.h"
#include "run/process.h"
#include "run/witness/witness_rpc.h"
#include "run/workers/worker_group.h"

enum {
    ABORT_DELAY_MS = 3000, /* Workers learn of an abort themselves, and may want to say so. */
    QUIET_WAIT_MS = 5000,
};

struct agent {
    struct agent_config config;
    struct agent_fsm fsm;
    struct link *link; /* NULL once we have left the job. */
    struct rendezvous rendezvous;
    struct master master;
    struct witness_rpc *witness_rpc;
    struct checker *checker; /* NULL without --check-nodes. */
    struct control *control; /* NULL if it could not be opened. */

    struct worker_group *crew;         /* NULL between generations. */
    struct blob *placement;    /* A Joined that waits for the last crew to be killed. */
    struct text whole_restart; /* For the next join: why no node may keep its survivors. */
    Wire__Survivors no_survivors;
    uint32_t attempts;
    uint64_t run_until_ms; /* As the keeper has it. */
    bool is_reporting_end;

    /* What has been said. */
    bool said_outage, said_pause, said_awaited;
    uint32_t said_lost;
    struct phrase said_recovery, said_swap;
    struct phrase full_for; /* The store's reason for taking no change, or empty. */

    /* Nothing is freed from a handler: each makes `step` active, which acts on the state. */
    struct event step, wake_timer, wait_timer, standbys_changed;
};

static void schedule_step(struct agent *agent)
{
    event_active(&agent->step, EV_TIMEOUT, 0);
}

static bool has_workers(const struct agent *agent)
{
    return agent->worker_group != NULL && worker_group_state(agent->worker_group) == WORKER_GROUP_RUNNING;
}

static struct gateway *gateway_of(const struct agent *agent)
{
    return agent->worker_group != NULL ? worker_group_gateway(agent->worker_group) : NULL;
}

static struct sampler *sampler_of(const struct agent *agent)
{
    return agent->worker_group != NULL ? worker_group_sampler(agent->worker_group) : NULL;
}

static const struct failure *failure_of(const struct agent *agent)
{
    return agent->worker_group != NULL ? worker_group_failure(agent->worker_group) : NULL;
}

static struct phrase store_host(const struct agent *agent)
{
    if (link_trouble(agent->link) != NULL) {
        return phrase_of("%s", "");
    }
    struct endpoint peer = link_peer_endpoint(agent->link);
    return endpoint_is_loopback(&peer) ? phrase_of("127.0.0.1") : phrase_ip(ip_port_of(&peer).ip);
}

/* ---- Ending ---- */

static void on_decided(struct agent *agent)
{
    rendezvous_stop(&agent->rendezvous);
    store_stop_when_idle(agent->config.store);
    schedule_step(agent);
}

/* For when the store cannot give its verdict, so that what we saw ourselves has to do. */
static void report_own_failure(struct agent *agent, const char *reason)
{
    const struct failure *failure = failure_of(agent);
    say("%s", reason);
    if (failure != NULL) {
        say("before that, %s", failure->sentence.chars);
    }
    if (failure != NULL && failure->detail != NULL) {
        say_quoting(failure->detail->data, failure->detail->size);
    }
    error_file_write(agent->link, NULL, reason, NULL, 0, agent->fsm.exit_code);
    on_decided(agent);
}

static void fail_locally(struct agent *agent, enum fatal_error cause, const char *reason)
{
    const struct failure *failure = failure_of(agent);
    if (fsm_on_fatal_error(&agent->fsm, cause,
                             failure != NULL ? failure->exit_code : 0)) {
        report_own_failure(agent, reason);
    }
    schedule_step(agent);
}

void agent_give_up(struct agent *agent, const char *reason)
{
    fail_locally(agent, FATAL_LOCAL, reason);
}

void agent_on_store_died(struct agent *agent)
{
    fail_locally(agent, FATAL_STATE_LOST, "the job cannot go on, as its private store has died");
}

/* A crew hears of this by itself, once it has buried the workers. */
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
    on_decided(agent);
    if (agent->worker_group != NULL) {
        worker_group_preempt(agent->worker_group, signal, sender);
    }
}

/* ---- The store's news ---- */

static void announce(const char *consequence, const Wire__Notice *notice)
{
    say("%s: %s", consequence, notice->cause);
    say_quoting(notice->detail.data, notice->detail.len);
}

static void announce_losses(struct agent *agent, const Wire__Notice *notice)
{
    struct ranks lost = {0};
    if (!ranks_from_wire(notice->lost, INT32_MAX, &lost) || lost.count == agent->said_lost) {
        return;
    }
    if (agent->said_lost == 0) {
        announce("the survivors run on", notice);
    } else {
        say("the survivors run on without %s", RANKS(&lost));
    }
    agent->said_lost = lost.count;
}

static void announce_awaited(struct agent *agent, const Wire__Notice *notice)
{
    bool awaits = notice->awaited[0] != '\0';
    if (awaits != agent->said_awaited) {
        say("%s", awaits ? notice->awaited : "the job no longer waits for any node");
    }
    agent->said_awaited = awaits;
}

/* Every notice repeats such a sentence. */
static void announce_once(struct phrase *said, const char *sentence)
{
    struct phrase outcome = phrase_of("%s", sentence);
    if (sentence[0] != '\0' && strcmp(said->chars, outcome.chars) != 0) {
        say("%s", sentence);
        *said = outcome;
    }
}

static void announce_restart(const struct agent *agent, const Wire__Notice *notice)
{
    uint32_t most = agent->config.launch->options->max_restarts;
    bool unlimited = most == INT32_MAX; /* As under torchrun, which keeps its own count. */
    announce(unlimited ? "restarting"
                       : PHRASE("restarting (%u of %u restarts spent)", notice->restarts, most),
             notice);
}

static void report_failure(struct agent *agent, const Wire__Notice *notice)
{
    bool fenced = notice->verdict == WIRE__NOTICE__VERDICT__FENCED;
    announce(fenced ? "stopping" : "the job failed", notice);
    const struct failure *own = failure_of(agent);
    bool is_own =
        own != NULL && own->detail != NULL &&
        wire_bytes_equal(wire_bytes(own->detail->data, own->detail->size), notice->detail);
    error_file_write(agent->link, is_own ? own->error_file : NULL, notice->cause,
                     notice->detail.data, notice->detail.len, agent->fsm.exit_code);
    on_decided(agent);
}

static void on_noticed(void *owner, const Wire__Notice *notice)
{
    struct agent *agent = owner;
    bool has_failure = notice->verdict != WIRE__NOTICE__VERDICT__RUNNING ||
                       (notice->lost != NULL && notice->lost->n_runs > 0);
    if (gateway_of(agent) != NULL && notice->generation == agent->fsm.generation &&
        has_failure) {
        gateway_noticed(gateway_of(agent), notice);
    }
    if (notice->generation == agent->fsm.generation) {
        announce_once(&agent->said_recovery, notice->recovery);
    }
    enum fsm_outcome outcome = fsm_on_notice(&agent->fsm, notice, store_host(agent).chars,
                                         clock_now_ms() - link_renewed_ms(agent->link));
    if (outcome == OUTCOME_RUNNING) {
        announce_losses(agent, notice);
        announce_awaited(agent, notice);
    } else if (outcome == OUTCOME_RESTART) {
        announce_restart(agent, notice);
    } else if (outcome == OUTCOME_FAILED) {
        report_failure(agent, notice);
    } else if (outcome == OUTCOME_SUCCEEDED) {
        on_decided(agent);
    }
    announce_once(&agent->said_swap, notice->swap);
    rendezvous_learn_run(&agent->rendezvous, agent->fsm.fencing.run);
    schedule_step(agent);
}

static void renew_run_deadline(struct agent *agent)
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
    if (has_workers(agent)) {
        worker_group_resume(agent->worker_group, &config, joined);
        return;
    }
    end_generation(agent);
    agent->worker_group = worker_group_new(&config, joined);
    if (agent->worker_group == NULL) {
        agent_give_up(agent, "out of memory");
    }
}

/* Survivors that cannot be kept get no chance to save, as their successors elsewhere have started.
 */
static void take_placement(struct agent *agent, const Wire__Joined *joined)
{
    agent->said_lost = 0;
    agent->said_recovery = (struct phrase){""};
    agent->said_awaited = agent->said_pause = false;
    agent->whole_restart = (struct text){0};
    master_accept_choice(&agent->master, joined);
    renew_run_deadline(agent);
    if (!has_workers(agent) || (joined->keeps_survivors && worker_group_survivors(agent->worker_group) != NULL)) {
        start_workers(agent, joined);
        return;
    }
    say("restarting this node's survivors too, as %s",
        joined->whole_restart[0] != '\0' ? joined->whole_restart : "their ranks have been taken");
    worker_group_kill(agent->worker_group);
    agent->placement = message_encode(&joined->base);
    if (agent->placement == NULL) {
        agent_give_up(agent, "out of memory");
    }
}

static void start_when_clear(struct agent *agent)
{
    struct blob *placement = agent->placement;
    if (placement == NULL || has_workers(agent)) {
        return;
    }
    agent->placement = NULL;
    struct arena arena = {0};
    const Wire__Joined *joined =
        message_decode(&wire__joined__descriptor, placement->data, placement->size, &arena);
    if (joined == NULL) {
        agent_give_up(agent, "out of memory");
    } else if (agent->fsm.verdict == WIRE__NOTICE__VERDICT__RUNNING &&
               !agent->fsm.stopped && agent->fsm.exit_code == UNDECIDED) {
        start_workers(agent, joined);
    }
    arena_free(&arena);
    blob_drop(placement);
}

static void note_full_store(struct agent *agent, const char *reason)
{
    if (agent->full_for.chars[0] == '\0') {
        say("waiting for the store, which takes no changes: %s", reason);
    }
    agent->full_for = phrase_of("%s", reason);
}

static void on_join_answered(void *owner, const Wire__Reply *reply)
{
    struct agent *agent = owner;
    int pin = agent->fsm.pin;
    bool has_run = agent->attempts > 0;
    checker_stop(agent->checker);
    switch (
        fsm_on_join_reply(&agent->fsm, reply, store_host(agent).chars, clock_now_ms())) {
    case OUTCOME_JOINED:
        agent->full_for = phrase_of("%s", "");
        take_placement(agent, reply->joined);
        break;
    case OUTCOME_SUCCEEDED:
        say(has_run ? "the job has finished" : "the job has finished without needing this spare");
        on_decided(agent);
        break;
    case OUTCOME_FAILED:
        report_failure(agent, reply->notice);
        break;
    case OUTCOME_REFUSED:
        report_own_failure(agent, reply->error != NULL ? reply->error->message
                                                       : "the store gave no ranks");
        break;
    case OUTCOME_PIN_DROPPED:
        say("note: --node-rank %d is taken, so the store will choose", pin);
        break;
    case OUTCOME_PIN_IS_HELD:
        say("node rank %d is taken; waiting to see whether its holder is alive", pin);
        break;
    case OUTCOME_STORE_IS_FULL:
        note_full_store(agent, reply->error->message);
        break;
    default:
        break;
    }
    schedule_step(agent);
}

/* ---- The link's events ---- */

static void on_held(void *owner, uint32_t ms)
{
    struct agent *agent = owner;
    if (gateway_of(agent) != NULL) {
        gateway_held(gateway_of(agent), ms);
    }
    if (ms > 0) {
        say("an operator holds the job: for up to %s, no lease or deadline runs", DURATION(ms));
    } else {
        say("the job is no longer held");
    }
    schedule_step(agent);
}

static void on_pinging(void *owner, Wire__Ping *ping)
{
    struct agent *agent = owner;
    ping->released = agent->fsm.released;
    ping->warm = keeper_is_warm(agent->config.keeper);
    if (gateway_of(agent) != NULL) {
        worker_group_check_stopped(agent->worker_group);
        gateway_pinging(gateway_of(agent), ping);
    }
}

static void on_sample_requested(void *owner, const Wire__SampleRequest *request)
{
    struct agent *agent = owner;
    if (sampler_of(agent) != NULL) {
        sampler_on_request(sampler_of(agent), request);
    }
}

static void on_check_pushed(void *owner, const Wire__Check *check)
{
    struct agent *agent = owner;
    if (agent->checker != NULL) {
        checker_on_request(agent->checker, check, store_host(agent).chars, !has_workers(agent));
    }
}

static void on_renewed(void *owner)
{
    struct agent *agent = owner;
    if (link_excuse(agent->link) != NULL) {
        note_full_store(agent, link_excuse(agent->link));
    }
    schedule_step(agent);
}

static void on_broken(void *owner, const muster_error *error)
{
    struct agent *agent = owner;
    /* Without a run, which an older store does not name, it could not tell if its job has ended. */
    if (link_has_expired(agent->link) && agent->fsm.fencing.run != 0) {
        rendezvous_stop(&agent->rendezvous);
        schedule_step(agent);
        return;
    }
    if (gateway_of(agent) != NULL) {
        gateway_broken(gateway_of(agent), error);
    }
    enum fatal_error cause = error->status == MUSTER_STALE        ? FATAL_EVICTED
                           : error->status == MUSTER_STATE_LOST ? FATAL_STATE_LOST
                                                                : FATAL_LOCAL;
    fail_locally(agent, cause, error->message);
}

static void on_disconnected(void *owner)
{
    struct agent *agent = owner;
    const struct fsm_config *config = &agent->fsm.config;
    if (!agent->said_outage && agent->fsm.exit_code == UNDECIDED) {
        uint64_t ms = (uint64_t)MAX(config->lease_ms, config->join_timeout_ms) +
                      job_clock_hold_ms(link_clock(agent->link));
        say("lost the connection to the store; trying again for up to %s", DURATION(ms));
        agent->said_outage = true;
    }
    schedule_step(agent);
}

static void on_welcomed(void *owner, const Wire__Welcome *welcome)
{
    (void)welcome;
    struct agent *agent = owner;
    if (agent->said_outage) {
        say("connected to the store again");
    }
    agent->said_outage = false;
    if (sampler_of(agent) != NULL) {
        sampler_on_welcome(sampler_of(agent));
    }
}

/* ---- Actions ---- */

/* A job that can neither restart, shrink nor lose ranks never goes on without a node. */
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
        return has_workers(agent) ? worker_group_survivors(agent->worker_group) : NULL;
    }
    wire__survivors__init(&agent->no_survivors);
    agent->no_survivors.number = agent->fsm.number;
    agent->no_survivors.whole_restart = agent->whole_restart.chars;
    return &agent->no_survivors;
}

static void join(struct agent *agent)
{
    const struct agent_fsm *fsm = &agent->fsm;
    rendezvous_start(&agent->rendezvous, &(struct rendezvous_params){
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
    schedule_step(agent);
}

static void report_outage(struct agent *agent, enum store_state store)
{
    const char *trouble = link_trouble(agent->link);
    struct text reason = {0};
    text_add(&reason, "the job cannot go on, as its store has %s for %s: %s",
             trouble != NULL ? "been gone" : "taken no changes",
             DURATION(agent->fsm.outage_ms),
             trouble != NULL ? trouble : agent->full_for.chars);
    if (store == STORE_HAS_ENDED) {
        text_add(&reason, "; it ended with the launcher that hosted it, as a standing musterd "
                          "would not");
    }
    report_own_failure(agent, reason.chars);
}

static void leave(struct agent *agent)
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
    event_active(agent->config.left, 0, 0);
}

static void perform(struct agent *agent, enum action action, const struct fsm_input *input)
{
    switch (action) {
    case ACTION_WAIT:
        break;
    case ACTION_JOIN:
        join(agent);
        break;
    case ACTION_RELEASE:
        link_beat(agent->link);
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
            agent->worker_group != NULL && worker_group_leave(agent->worker_group, on_end_reported, agent) != NULL;
        break;
    case ACTION_END_GENERATION:
        end_generation(agent);
        break;
    case ACTION_GIVE_UP:
        report_outage(agent, input->store);
        break;
    case ACTION_LEAVE:
        leave(agent);
        break;
    }
}

/* ---- Steps ---- */

static enum store_state store_state_of(struct link *link)
{
    if (link_has_expired(link)) {
        return STORE_SESSION_EXPIRED;
    }
    if (link_trouble(link) == NULL) {
        return link_excuse(link) != NULL ? STORE_IS_FULL : STORE_SERVES;
    }
    if (link_welcome(link) == NULL) {
        return STORE_NOT_REACHED_YET;
    }
    bool has_ended = link_welcome(link)->is_private && link_found_port_closed(link);
    return has_ended ? STORE_HAS_ENDED : STORE_UNREACHABLE;
}

static struct fsm_input read_input(const struct agent *agent)
{
    bool workers_run = has_workers(agent);
    return (struct fsm_input){
        .now_ms = clock_now_ms(),
        .store = store_state_of(agent->link),
        .renewed_ms = link_renewed_ms(agent->link),
        .hold_ms = job_clock_hold_ms(link_clock(agent->link)),
        .workers_run = workers_run,
        .failure_code = failure_of(agent) != NULL ? failure_of(agent)->exit_code : 0,
        .survivors_wait = workers_run && worker_group_survivors_wait(agent->worker_group),
        .gateway_is_needed =
            !workers_run && gateway_of(agent) != NULL && gateway_is_needed(gateway_of(agent)),
        .is_reporting_end = agent->is_reporting_end,
    };
}

static void check_worker_group(struct agent *agent)
{
    enum worker_group_state state = agent->worker_group != NULL ? worker_group_state(agent->worker_group) : WORKER_GROUP_EXITED;
    const char *reason = NULL;
    if (state == WORKER_GROUP_STUCK) {
        reason = "a worker has outlived SIGKILL, so this node leaves the job; look for a hung "
                 "driver or file system";
    } else if (state == WORKER_GROUP_KEEPER_LOST) {
        reason = "muster-keeper was killed, and the workers with it";
    }
    if (reason != NULL && agent->fsm.exit_code == UNDECIDED) {
        agent_give_up(agent, reason);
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
    start_when_clear(agent);
    for (enum action action = ACTION_JOIN; action != ACTION_WAIT && agent->link != NULL;) {
        struct fsm_input input = read_input(agent);
        action = fsm_step(&agent->fsm, &input);
        if (action == ACTION_WAIT && input.workers_run) {
            renew_run_deadline(agent);
            announce_pause(agent, &input);
        }
        perform(agent, action, &input);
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
        link_beat(agent->link);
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

/* ---- Starting ---- */

static muster_status connect_to_store(struct agent *agent, muster_error *error)
{
    static const struct link_handlers HANDLERS = {.welcomed = on_welcomed,
                                                  .held = on_held,
                                                  .disconnected = on_disconnected,
                                                  .noticed = on_noticed,
                                                  .sample_requested = on_sample_requested,
                                                  .check_pushed = on_check_pushed,
                                                  .pinging = on_pinging,
                                                  .renewed = on_renewed,
                                                  .broken = on_broken};
    struct link_config config = {.addr = agent->config.store->addr.chars,
                                 .job = agent->config.launch->job,
                                 .credentials = agent->config.store->credentials,
                                 .lease_ms = agent->fsm.config.lease_ms};
    muster_status status =
        link_new(agent->config.base, &config, &HANDLERS, agent, &agent->link, error);
    if (status != MUSTER_OK || !agent->config.launch->options->check_nodes) {
        return status;
    }
    agent->checker = checker_new(agent->config.base, agent->link);
    return agent->checker != NULL ? MUSTER_OK : error_no_memory(error);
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
    fsm_init(
        &agent->fsm,
        &(struct fsm_config){
            /* Nobody waits for a node that is alone, so Ctrl-Z need not end it. */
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
    if ((agent->witness_rpc != NULL ? connect_to_store(agent, &error) : error_no_memory(&error)) !=
        MUSTER_OK) {
        say("%s", error.message);
        *exit_code = error.status == MUSTER_INVALID ? EXIT_USAGE : EXIT_FAILURE;
        agent_free(agent);
        return NULL;
    }
    agent->control = control_new(config->base, agent->link, config->launch->run_id);
    if (agent->control == NULL) {
        say("note: storectl will need an address on this node: cannot open a socket (%s)",
            strerror(errno));
    }
    rendezvous_init(&agent->rendezvous, config->base, agent->link, config->launch, &agent->master,
                 on_join_answered, agent);
    schedule_step(agent);
    return agent;
}

void agent_free(struct agent *agent)
{
    if (agent->link != NULL) {
        rendezvous_stop(&agent->rendezvous);
    }
    end_generation(agent);
    witness_rpc_free(agent->witness_rpc);
    checker_free(agent->checker);
    control_free(agent->control);
    link_free(agent->link);
    keeper_watch_standbys(agent->config.keeper, NULL, NULL);
    event_del(&agent->standbys_changed);
    event_del(&agent->step);
    event_del(&agent->wake_timer);
    blob_drop(agent->placement);
    fsm_free(&agent->fsm);
    free(agent);
}
