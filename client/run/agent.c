#include "run/agent.h"

#include <errno.h>

#include "link/timer.h"
#include "run/control.h"
#include "run/joining.h"
#include "run/output/error_file.h"
#include "run/output/say.h"
#include "run/process.h"
#include "run/witness/queries.h"
#include "run/workers/crew.h"

enum {
    ABORT_DELAY_MS = 3000, /* Workers learn of an abort themselves, and may want to say so. */
    QUIET_WAIT_MS = 5000,
};

struct agent {
    struct agent_config config;
    struct decisions decisions;
    struct link *link; /* NULL once we have left the job. */
    struct joining joining;
    struct master master;
    struct queries *queries;
    struct checker *checker; /* NULL without --check-nodes. */
    struct control *control; /* NULL if it could not be opened. */

    struct crew *crew;         /* NULL between generations. */
    struct blob *placement;    /* A Joined that waits for the last crew to be killed. */
    struct text whole_restart; /* For the next join: why no node may keep its survivors. */
    Wire__Survivors no_survivors;
    uint32_t attempts;
    uint64_t permit_ms; /* As the keeper has it. */
    bool is_signing_off;

    /* What has been said. */
    bool said_outage, said_pause, said_awaited;
    uint32_t said_lost;
    struct phrase said_recovery, said_swap;
    struct phrase full_for; /* The store's reason for taking no change, or empty. */

    /* Nothing is freed from a handler: each makes `step` active, which acts on the state. */
    struct event step, wake_timer, wait_timer, warmth_changed;
};

static void schedule_step(struct agent *agent)
{
    event_active(&agent->step, EV_TIMEOUT, 0);
}

static bool has_workers(const struct agent *agent)
{
    return agent->crew != NULL && crew_state(agent->crew) == CREW_WORKING;
}

static struct gateway *gateway_of(const struct agent *agent)
{
    return agent->crew != NULL ? crew_gateway(agent->crew) : NULL;
}

static struct sampler *sampler_of(const struct agent *agent)
{
    return agent->crew != NULL ? crew_sampler(agent->crew) : NULL;
}

static const struct failure *failure_of(const struct agent *agent)
{
    return agent->crew != NULL ? crew_failure(agent->crew) : NULL;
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
    joining_stop(&agent->joining);
    store_dismiss(agent->config.store);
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
    error_file_write(agent->link, NULL, reason, NULL, 0, agent->decisions.exit_code);
    on_decided(agent);
}

static void suffer(struct agent *agent, enum setback setback, const char *reason)
{
    const struct failure *failure = failure_of(agent);
    if (decisions_on_setback(&agent->decisions, setback,
                             failure != NULL ? failure->exit_code : 0)) {
        report_own_failure(agent, reason);
    }
    schedule_step(agent);
}

void agent_give_up(struct agent *agent, const char *reason)
{
    suffer(agent, SETBACK_LOCAL, reason);
}

void agent_on_store_died(struct agent *agent)
{
    suffer(agent, SETBACK_STATE_LOST, "the job cannot go on, as its private store has died");
}

/* A crew hears of this by itself, once it has buried the workers. */
void agent_on_keeper_died(struct agent *agent)
{
    if (agent->crew == NULL) {
        agent_give_up(agent, "muster-keeper was killed, so this node can start no workers");
    }
}

void agent_preempt(struct agent *agent, int signal, pid_t sender)
{
    if (!agent->decisions.signalled) {
        say("got %s; stopping", SIGNAL_NAME(signal));
    }
    decisions_on_signal(&agent->decisions, signal);
    on_decided(agent);
    if (agent->crew != NULL) {
        crew_preempt(agent->crew, signal, sender);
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
    struct phrase news = phrase_of("%s", sentence);
    if (sentence[0] != '\0' && strcmp(said->chars, news.chars) != 0) {
        say("%s", sentence);
        *said = news;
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
                     notice->detail.data, notice->detail.len, agent->decisions.exit_code);
    on_decided(agent);
}

static void on_noticed(void *owner, const Wire__Notice *notice)
{
    struct agent *agent = owner;
    bool is_bad_news = notice->verdict != WIRE__NOTICE__VERDICT__RUNNING ||
                       (notice->lost != NULL && notice->lost->n_runs > 0);
    if (gateway_of(agent) != NULL && notice->generation == agent->decisions.generation &&
        is_bad_news) {
        gateway_noticed(gateway_of(agent), notice);
    }
    if (notice->generation == agent->decisions.generation) {
        announce_once(&agent->said_recovery, notice->recovery);
    }
    enum news news = decisions_on_notice(&agent->decisions, notice, store_host(agent).chars,
                                         clock_now_ms() - link_renewed_ms(agent->link));
    if (news == NEWS_RUNNING) {
        announce_losses(agent, notice);
        announce_awaited(agent, notice);
    } else if (news == NEWS_RESTART) {
        announce_restart(agent, notice);
    } else if (news == NEWS_FAILED) {
        report_failure(agent, notice);
    } else if (news == NEWS_SUCCEEDED) {
        on_decided(agent);
    }
    announce_once(&agent->said_swap, notice->swap);
    joining_learn_run(&agent->joining, agent->decisions.permits.run);
    schedule_step(agent);
}

static void renew_permit(struct agent *agent)
{
    uint64_t until_ms = permits_expiry(&agent->decisions.permits, link_renewed_ms(agent->link));
    if (until_ms != agent->permit_ms && !agent->decisions.killed) {
        agent->permit_ms = until_ms;
        keeper_permit(agent->config.keeper, until_ms);
    }
}

static void end_generation(struct agent *agent)
{
    evtimer_del(&agent->wait_timer);
    crew_free(agent->crew);
    agent->crew = NULL;
}

static void start_workers(struct agent *agent, const Wire__Joined *joined)
{
    struct crew_config config = {.base = agent->config.base,
                                 .link = agent->link,
                                 .keeper = agent->config.keeper,
                                 .launch = agent->config.launch,
                                 .master = &agent->master,
                                 .attempt = agent->attempts++,
                                 .hosts_store = agent->config.store->pid != 0,
                                 .ended = &agent->step};
    if (has_workers(agent)) {
        crew_resume(agent->crew, &config, joined);
        return;
    }
    end_generation(agent);
    agent->crew = crew_new(&config, joined);
    if (agent->crew == NULL) {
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
    master_settle(&agent->master, joined);
    renew_permit(agent);
    if (!has_workers(agent) || (joined->keeps_survivors && crew_survivors(agent->crew) != NULL)) {
        start_workers(agent, joined);
        return;
    }
    say("restarting this node's survivors too, as %s",
        joined->whole_restart[0] != '\0' ? joined->whole_restart : "their ranks have been taken");
    crew_kill(agent->crew);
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
    } else if (agent->decisions.verdict == WIRE__NOTICE__VERDICT__RUNNING &&
               !agent->decisions.stopped && agent->decisions.exit_code == UNDECIDED) {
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
    int pin = agent->decisions.pin;
    bool has_run = agent->attempts > 0;
    checker_stop(agent->checker);
    switch (
        decisions_on_answer(&agent->decisions, reply, store_host(agent).chars, clock_now_ms())) {
    case NEWS_PLACED:
        agent->full_for = phrase_of("%s", "");
        take_placement(agent, reply->joined);
        break;
    case NEWS_SUCCEEDED:
        say(has_run ? "the job has finished" : "the job has finished without needing this spare");
        on_decided(agent);
        break;
    case NEWS_FAILED:
        report_failure(agent, reply->notice);
        break;
    case NEWS_REFUSED:
        report_own_failure(agent, reply->error != NULL ? reply->error->message
                                                       : "the store gave no ranks");
        break;
    case NEWS_PIN_DROPPED:
        say("note: --node-rank %d is taken, so the store will choose", pin);
        break;
    case NEWS_PIN_IS_HELD:
        say("node rank %d is taken; waiting to see whether its holder is alive", pin);
        break;
    case NEWS_STORE_IS_FULL:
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
    ping->released = agent->decisions.released;
    ping->warm = keeper_is_warm(agent->config.keeper);
    if (gateway_of(agent) != NULL) {
        crew_check_stopped(agent->crew);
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
        checker_obey(agent->checker, check, store_host(agent).chars, !has_workers(agent));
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
    if (link_has_expired(agent->link) && agent->decisions.permits.run != 0) {
        joining_stop(&agent->joining);
        schedule_step(agent);
        return;
    }
    if (gateway_of(agent) != NULL) {
        gateway_broken(gateway_of(agent), error);
    }
    enum setback setback = error->status == MUSTER_STALE        ? SETBACK_EVICTED
                           : error->status == MUSTER_STATE_LOST ? SETBACK_STATE_LOST
                                                                : SETBACK_LOCAL;
    suffer(agent, setback, error->message);
}

static void on_disconnected(void *owner)
{
    struct agent *agent = owner;
    const struct decisions_config *config = &agent->decisions.config;
    if (!agent->said_outage && agent->decisions.exit_code == UNDECIDED) {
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
        return has_workers(agent) ? crew_survivors(agent->crew) : NULL;
    }
    wire__survivors__init(&agent->no_survivors);
    agent->no_survivors.number = agent->decisions.number;
    agent->no_survivors.whole_restart = agent->whole_restart.chars;
    return &agent->no_survivors;
}

static void join(struct agent *agent)
{
    const struct decisions *decisions = &agent->decisions;
    joining_start(&agent->joining, &(struct join_order){
                                       .survivors = survivors_to_tell(agent),
                                       .pin = decisions->pin,
                                       .last_node = decisions->last_node,
                                       .run = decisions->permits.run,
                                       .queries = needs_witnesses(agent) ? agent->queries : NULL,
                                       .checker = agent->checker,
                                   });
}

static void on_signed_off(void *context, const Wire__Reply *reply)
{
    (void)reply;
    struct agent *agent = context;
    agent->is_signing_off = false;
    schedule_step(agent);
}

static void report_outage(struct agent *agent, enum store_state store)
{
    const char *trouble = link_trouble(agent->link);
    struct text reason = {0};
    text_add(&reason, "the job cannot go on, as its store has %s for %s: %s",
             trouble != NULL ? "been gone" : "taken no changes",
             DURATION(agent->decisions.outage_ms),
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
    queries_free(agent->queries);
    agent->queries = NULL;
    checker_free(agent->checker);
    agent->checker = NULL;
    control_free(agent->control);
    agent->control = NULL;
    link_free(agent->link);
    agent->link = NULL;
    event_active(agent->config.left, 0, 0);
}

static void carry_out(struct agent *agent, enum action action, const struct facts *facts)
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
        queries_ask(agent->queries);
        break;
    case ACTION_AWAIT_REJOINS:
        crew_await_rejoins(agent->crew);
        break;
    case ACTION_HOLD_SURVIVORS:
        crew_hold_survivors(agent->crew);
        break;
    case ACTION_RESTART_WHOLE:
        crew_name_laggards(agent->crew, &agent->whole_restart);
        text_add(&agent->whole_restart, " did not rejoin within %s",
                 DURATION(agent->decisions.config.grace_ms));
        say("restarting the whole job, as %s", agent->whole_restart.chars);
        break;
    case ACTION_STOP_WORKERS:
        crew_stop(agent->crew, agent->decisions.aborted ? ABORT_DELAY_MS : 0);
        break;
    case ACTION_KILL_WORKERS:
        if (agent->decisions.exit_code == UNDECIDED) {
            say("the job has gone on without this node; killing its workers");
        }
        crew_kill(agent->crew);
        break;
    case ACTION_SIGN_OFF:
        crew_sign_off(agent->crew, NULL, NULL);
        timer_start(&agent->wait_timer, QUIET_WAIT_MS);
        break;
    case ACTION_SAY_FAREWELL:
        agent->is_signing_off =
            agent->crew != NULL && crew_sign_off(agent->crew, on_signed_off, agent) != NULL;
        break;
    case ACTION_END_GENERATION:
        end_generation(agent);
        break;
    case ACTION_GIVE_UP:
        report_outage(agent, facts->store);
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
        return STORE_GAVE_US_UP;
    }
    if (link_trouble(link) == NULL) {
        return link_excuse(link) != NULL ? STORE_IS_FULL : STORE_SERVES;
    }
    if (link_welcome(link) == NULL) {
        return STORE_NOT_REACHED_YET;
    }
    bool has_ended = link_welcome(link)->is_private && link_found_port_closed(link);
    return has_ended ? STORE_HAS_ENDED : STORE_IS_AWAY;
}

static struct facts gather_facts(const struct agent *agent)
{
    bool workers_run = has_workers(agent);
    return (struct facts){
        .now_ms = clock_now_ms(),
        .store = store_state_of(agent->link),
        .renewed_ms = link_renewed_ms(agent->link),
        .hold_ms = job_clock_hold_ms(link_clock(agent->link)),
        .workers_run = workers_run,
        .failure_code = failure_of(agent) != NULL ? failure_of(agent)->exit_code : 0,
        .survivors_wait = workers_run && crew_survivors_wait(agent->crew),
        .gateway_is_needed =
            !workers_run && gateway_of(agent) != NULL && gateway_is_needed(gateway_of(agent)),
        .is_signing_off = agent->is_signing_off,
    };
}

static void check_crew(struct agent *agent)
{
    enum crew_state state = agent->crew != NULL ? crew_state(agent->crew) : CREW_GONE;
    const char *reason = NULL;
    if (state == CREW_STUCK) {
        reason = "a worker has outlived SIGKILL, so this node leaves the job; look for a hung "
                 "driver or file system";
    } else if (state == CREW_ABANDONED) {
        reason = "muster-keeper was killed, and the workers with it";
    }
    if (reason != NULL && agent->decisions.exit_code == UNDECIDED) {
        agent_give_up(agent, reason);
    }
}

static void announce_pause(struct agent *agent, const struct facts *facts)
{
    bool paused = facts->now_ms >= agent->permit_ms;
    if (facts->workers_run && !agent->decisions.killed && paused != agent->said_pause) {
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
    check_crew(agent);
    start_when_clear(agent);
    for (enum action action = ACTION_JOIN; action != ACTION_WAIT && agent->link != NULL;) {
        struct facts facts = gather_facts(agent);
        action = decisions_step(&agent->decisions, &facts);
        if (action == ACTION_WAIT && facts.workers_run) {
            renew_permit(agent);
            announce_pause(agent, &facts);
        }
        carry_out(agent, action, &facts);
    }
    if (agent->decisions.wake_ms != NEVER) {
        timer_start(&agent->wake_timer, clock_left_ms(agent->decisions.wake_ms));
    }
}

static void on_long_wait(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    (void)argument;
    say("this node's workers are done; waiting for those of the other nodes");
}

static void on_warmth_changed(evutil_socket_t fd, short what, void *argument)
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
    if (agent->crew != NULL) {
        crew_resume_output(agent->crew);
    }
}

const struct decisions *agent_decisions(const struct agent *agent)
{
    return &agent->decisions;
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
                                 .lease_ms = agent->decisions.config.lease_ms};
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
    agent->permit_ms = NEVER;
    decisions_init(
        &agent->decisions,
        &(struct decisions_config){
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
    evtimer_assign(&agent->warmth_changed, config->base, on_warmth_changed, agent);
    keeper_watch_warmth(config->keeper, config->base, &agent->warmth_changed);
    master_init(&agent->master, options, config->store);
    muster_error error;
    agent->queries = queries_new(config->base, &agent->decisions.permits, &agent->step);
    if ((agent->queries != NULL ? connect_to_store(agent, &error) : error_no_memory(&error)) !=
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
    joining_init(&agent->joining, config->base, agent->link, config->launch, &agent->master,
                 on_join_answered, agent);
    schedule_step(agent);
    return agent;
}

void agent_free(struct agent *agent)
{
    if (agent->link != NULL) {
        joining_stop(&agent->joining);
    }
    end_generation(agent);
    queries_free(agent->queries);
    checker_free(agent->checker);
    control_free(agent->control);
    link_free(agent->link);
    keeper_watch_warmth(agent->config.keeper, NULL, NULL);
    event_del(&agent->warmth_changed);
    event_del(&agent->step);
    event_del(&agent->wake_timer);
    blob_drop(agent->placement);
    decisions_free(&agent->decisions);
    free(agent);
}
