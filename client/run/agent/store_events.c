/* Feeds the store's messages and the link's events to the state machine, and tells the user. */
#include "base/clock.h"
#include "run/agent/state.h"
#include "run/output/error_file.h"
#include "run/output/say.h"

static struct sampler *sampler_of(const struct agent *agent)
{
    return agent->worker_group != NULL ? worker_group_sampler(agent->worker_group) : NULL;
}

static struct phrase store_host(const struct agent *agent)
{
    if (link_connect_error(agent->link) != NULL) {
        return phrase_of("%s", "");
    }
    struct endpoint peer = link_peer_endpoint(agent->link);
    return endpoint_is_loopback(&peer) ? phrase_of("127.0.0.1") : phrase_ip(ip_port_of(&peer).ip);
}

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

/* Prints a sentence that every notice repeats, but only when it has changed. */
static void announce_once(struct phrase *said, const char *sentence)
{
    struct phrase latest = phrase_of("%s", sentence);
    if (sentence[0] != '\0' && strcmp(said->chars, latest.chars) != 0) {
        say("%s", sentence);
        *said = latest;
    }
}

static void announce_restart(const struct agent *agent, const Wire__Notice *notice)
{
    uint32_t most = agent->config.launch->options->max_restarts;
    bool unlimited = most == INT32_MAX; /* That means no limit, so no count is shown. */
    announce(unlimited ? "restarting"
                       : PHRASE("restarting (%u of %u restarts spent)", notice->restarts, most),
             notice);
}

static void report_failure(struct agent *agent, const Wire__Notice *notice)
{
    bool fenced = notice->verdict == WIRE__NOTICE__VERDICT__FENCED;
    announce(fenced ? "stopping" : "the job failed", notice);
    const struct failure *own = agent_failure(agent);
    bool is_own =
        own != NULL && own->detail != NULL &&
        wire_bytes_equal(wire_bytes(own->detail->data, own->detail->size), notice->detail);
    error_file_write(agent->link, is_own ? own->error_file : NULL, notice->cause,
                     notice->detail.data, notice->detail.len, agent->fsm.exit_code);
    agent_on_decided(agent);
}

static void on_noticed(void *owner, const Wire__Notice *notice)
{
    struct agent *agent = owner;
    bool has_failure = notice->verdict != WIRE__NOTICE__VERDICT__RUNNING ||
                       (notice->lost != NULL && notice->lost->n_runs > 0);
    if (agent_gateway(agent) != NULL && notice->generation == agent->fsm.generation &&
        has_failure) {
        gateway_noticed(agent_gateway(agent), notice);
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
        agent_on_decided(agent);
    }
    announce_once(&agent->said_swap, notice->swap);
    rendezvous_client_learn_run(&agent->rendezvous, agent->fsm.fencing.run);
    agent_schedule_step(agent);
}

static void note_full_store(struct agent *agent, const char *reason)
{
    if (agent->store_full_reason.chars[0] == '\0') {
        say("waiting for the store, which takes no changes: %s", reason);
    }
    agent->store_full_reason = phrase_of("%s", reason);
}

void agent_on_join_reply(void *owner, const Wire__Reply *reply)
{
    struct agent *agent = owner;
    int pin = agent->fsm.pin;
    bool has_run = agent->attempts > 0;
    checker_stop(agent->checker);
    switch (fsm_on_join_reply(&agent->fsm, reply, store_host(agent).chars, clock_now_ms())) {
    case OUTCOME_JOINED:
        agent->store_full_reason = phrase_of("%s", "");
        agent_start_generation(agent, reply->joined);
        break;
    case OUTCOME_SUCCEEDED:
        say(has_run ? "the job has finished" : "the job has finished without needing this spare");
        agent_on_decided(agent);
        break;
    case OUTCOME_FAILED:
        report_failure(agent, reply->notice);
        break;
    case OUTCOME_REFUSED:
        agent_report_failure(agent, reply->error != NULL ? reply->error->message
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
    agent_schedule_step(agent);
}

static void on_held(void *owner, uint32_t ms)
{
    struct agent *agent = owner;
    if (agent_gateway(agent) != NULL) {
        gateway_held(agent_gateway(agent), ms);
    }
    if (ms > 0) {
        say("an operator holds the job: for up to %s, no lease or deadline runs", DURATION(ms));
    } else {
        say("the job is no longer held");
    }
    agent_schedule_step(agent);
}

static void on_pinging(void *owner, Wire__Ping *ping)
{
    struct agent *agent = owner;
    ping->released = agent->fsm.released;
    ping->warm = keeper_is_warm(agent->config.keeper);
    if (agent_gateway(agent) != NULL) {
        worker_group_check_stopped(agent->worker_group);
        gateway_pinging(agent_gateway(agent), ping);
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
        checker_on_request(agent->checker, check, store_host(agent).chars,
                           !agent_has_workers(agent));
    }
}

static void on_renewed(void *owner)
{
    struct agent *agent = owner;
    if (link_write_error(agent->link) != NULL) {
        note_full_store(agent, link_write_error(agent->link));
    }
    agent_schedule_step(agent);
}

static void on_broken(void *owner, const muster_error *error)
{
    struct agent *agent = owner;
    /*
     * The agent can join again only if it knows its run. Else it could not tell that the job has
     * ended.
     */
    if (link_has_expired(agent->link) && agent->fsm.fencing.run != 0) {
        rendezvous_client_stop(&agent->rendezvous);
        agent_schedule_step(agent);
        return;
    }
    if (agent_gateway(agent) != NULL) {
        gateway_broken(agent_gateway(agent), error);
    }
    enum fatal_error cause = error->status == MUSTER_STALE        ? FATAL_EVICTED
                             : error->status == MUSTER_STATE_LOST ? FATAL_STATE_LOST
                                                                  : FATAL_LOCAL;
    agent_fail(agent, cause, error->message);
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
    agent_schedule_step(agent);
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

muster_status agent_connect(struct agent *agent, muster_error *error)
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
    agent->checker = checker_new(agent->config.base, agent->link, agent->config.launch->processes);
    return agent->checker != NULL ? MUSTER_OK : error_no_memory(error);
}
