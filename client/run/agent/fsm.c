/* Decides the agent's next action from the store's messages and the state of the node. */
#include "run/agent/fsm.h"

#include <assert.h>
#include <signal.h>
#include <stdlib.h>

#define RUNNING WIRE__NOTICE__VERDICT__RUNNING
#define RESTART WIRE__NOTICE__VERDICT__RESTART

enum {
    RETRY_MS = 500,
    FULL_FOR_MS = 6 * RETRY_MS, /* How long the store counts as full after it refused a join. */
};

void fsm_init(struct agent_fsm *fsm, const struct fsm_config *config)
{
    *fsm = (struct agent_fsm){.config = *config,
                              .fencing.lease_ms = config->lease_ms,
                              .exit_code = UNDECIDED,
                              .pin = config->node_rank,
                              .last_node = NO_NODE};
}

void fsm_free(struct agent_fsm *fsm)
{
    fencing_free(&fsm->fencing);
}

static bool is_decided(const struct agent_fsm *fsm)
{
    return fsm->exit_code != UNDECIDED;
}

static void set_state(struct agent_fsm *fsm, enum agent_state next)
{
    static const bool ALLOWED[AGENT_STATES][AGENT_STATES] = {
        [AGENT_IDLE] = {[AGENT_JOINING] = true, [AGENT_LEFT] = true},
        [AGENT_JOINING] = {[AGENT_IDLE] = true, [AGENT_MEMBER] = true, [AGENT_LEFT] = true},
        [AGENT_MEMBER] = {[AGENT_IDLE] = true, [AGENT_LEFT] = true},
    };
    assert(ALLOWED[fsm->state][next]);
    fsm->state = next;
    fsm->generation = next == AGENT_IDLE ? 0 : fsm->generation;
}

/* A restart of ranks goes through its phases in order, and can be abandoned in any of them. */
static void set_restart_phase(struct agent_fsm *fsm, enum restart_phase next)
{
    static const bool ALLOWED[RANK_RESTART_PHASES][RANK_RESTART_PHASES] = {
        [RANK_RESTART_NONE] = {[RANK_RESTART_DUE] = true},
        [RANK_RESTART_DUE] = {[RANK_RESTART_AWAITS_REJOINS] = true},
        [RANK_RESTART_AWAITS_REJOINS] = {[RANK_RESTART_HOLDS_SURVIVORS] = true},
    };
    assert(next == RANK_RESTART_NONE || ALLOWED[fsm->restart_phase][next]);
    fsm->restart_phase = next;
}

/* Sets the exit code, unless an earlier reason to end has set it. Returns whether it did. */
static bool decide(struct agent_fsm *fsm, uint32_t exit_code)
{
    bool is_first = !is_decided(fsm);
    fsm->exit_code = is_first ? (int)exit_code : fsm->exit_code;
    return is_first;
}

static bool decide_failure(struct agent_fsm *fsm, uint32_t exit_code)
{
    return decide(fsm, exit_code % 256 != 0 ? exit_code % 256 : EXIT_FAILURE);
}

/* ---- The store's messages ---- */

static enum fsm_outcome follow_final_verdict(struct agent_fsm *fsm, const Wire__Notice *notice)
{
    fencing_end_generation(&fsm->fencing);
    if (notice->verdict == WIRE__NOTICE__VERDICT__FENCED) {
        fsm->evicted = true;
    } else {
        fencing_disable(&fsm->fencing);
    }
    if (notice->verdict == WIRE__NOTICE__VERDICT__SUCCEEDED) {
        return decide(fsm, EXIT_SUCCESS) ? OUTCOME_SUCCEEDED : OUTCOME_NONE;
    }
    return decide_failure(fsm, notice->exit_code) ? OUTCOME_FAILED : OUTCOME_NONE;
}

enum fsm_outcome fsm_on_notice(struct agent_fsm *fsm, const Wire__Notice *notice,
                               const char *store_host, uint64_t unrenewed_ms)
{
    fencing_on_notice(&fsm->fencing, notice, store_host, unrenewed_ms);
    if (fsm->state != AGENT_MEMBER || notice->generation != fsm->generation) {
        return OUTCOME_NONE;
    }
    if (notice->verdict == fsm->verdict) {
        return notice->verdict == RUNNING && !is_decided(fsm) ? OUTCOME_RUNNING : OUTCOME_NONE;
    }
    fsm->verdict = notice->verdict;
    fsm->aborted = notice->aborted;
    if (notice->verdict == RESTART) {
        bool has_lost = notice->lost != NULL && notice->lost->n_runs > 0;
        if (fsm->config.replaces_ranks && has_lost && !is_decided(fsm)) {
            set_restart_phase(fsm, RANK_RESTART_DUE);
        }
        return is_decided(fsm) ? OUTCOME_NONE : OUTCOME_RESTART;
    }
    return follow_final_verdict(fsm, notice);
}

static enum fsm_outcome on_joined(struct agent_fsm *fsm, const Wire__Joined *joined,
                                  const char *store_host)
{
    fencing_on_joined(&fsm->fencing, joined, store_host);
    fsm->last_node = (int)joined->node_rank;
    fsm->conflict_until_ms = 0;
    /* After a reconnect, the generation's verdict can come before the answer to the join. */
    if (joined->run != 0 && joined->number <= fsm->fencing.over) {
        return OUTCOME_NONE;
    }
    fsm->generation = joined->generation;
    fsm->number = joined->number;
    /* A node that was set aside may come back with another node rank. Its pin is then dropped. */
    fsm->pin = fsm->pin == (int)joined->node_rank ? fsm->pin : NO_NODE;
    fsm->verdict = RUNNING;
    set_restart_phase(fsm, RANK_RESTART_NONE);
    fsm->evicted = fsm->stopped = fsm->killed = fsm->reported_end = false;
    fsm->linger_until_ms = 0;
    return OUTCOME_JOINED;
}

/*
 * Another node holds our pinned rank. Retries for half a lease, which is how long the store takes
 * to notice if that node has just lost power.
 */
static enum fsm_outcome on_rank_conflict(struct agent_fsm *fsm, uint64_t now_ms)
{
    if (fsm->config.pin_is_optional) {
        fsm->pin = NO_NODE;
        return OUTCOME_PIN_DROPPED;
    }
    bool is_first = fsm->conflict_until_ms == 0;
    if (is_first) {
        fsm->conflict_until_ms =
            now_ms + MIN(fsm->config.lease_ms / 2 + RETRY_MS, fsm->config.join_timeout_ms);
    } else if (now_ms >= fsm->conflict_until_ms) {
        decide_failure(fsm, 0);
        return OUTCOME_REFUSED;
    }
    fsm->join_at_ms = now_ms + RETRY_MS;
    return is_first ? OUTCOME_PIN_IS_HELD : OUTCOME_NONE;
}

static enum fsm_outcome read_join_reply(struct agent_fsm *fsm, const Wire__Reply *to_join,
                                        const char *store_host, uint64_t now_ms)
{
    if (to_join->notice != NULL) {
        return follow_final_verdict(fsm, to_join->notice);
    }
    if (to_join->joined != NULL) {
        return on_joined(fsm, to_join->joined, store_host);
    }
    Wire__Code code = to_join->error != NULL ? to_join->error->code : WIRE__CODE__PROTOCOL;
    bool is_of_run = fsm->fencing.run != 0;
    if (code == WIRE__CODE__CONFLICT && fsm->pin != NO_NODE) {
        return on_rank_conflict(fsm, now_ms);
    }
    if (code == WIRE__CODE__TIMEOUT && is_of_run) {
        return OUTCOME_NONE; /* This node is now a spare, and waits until the run ends. */
    }
    if (code == WIRE__CODE__UNAVAILABLE && is_of_run) {
        fsm->join_at_ms = now_ms + RETRY_MS;
        fsm->full_until_ms = now_ms + FULL_FOR_MS;
        return OUTCOME_STORE_IS_FULL;
    }
    decide_failure(fsm, 0);
    return OUTCOME_REFUSED;
}

enum fsm_outcome fsm_on_join_reply(struct agent_fsm *fsm, const Wire__Reply *to_join,
                                   const char *store_host, uint64_t now_ms)
{
    enum fsm_outcome outcome = read_join_reply(fsm, to_join, store_host, now_ms);
    set_state(fsm, outcome == OUTCOME_JOINED ? AGENT_MEMBER : AGENT_IDLE);
    return outcome;
}

/* ---- Other reasons to end ---- */

void fsm_on_signal(struct agent_fsm *fsm, int signal)
{
    if (fsm->signalled && signal == SIGINT) {
        fsm->linger_until_ms = 1;
    }
    fsm->signalled = true;
    decide(fsm, 128 + (uint32_t)signal);
}

bool fsm_on_fatal_error(struct agent_fsm *fsm, enum fatal_error cause, uint32_t failure_code)
{
    fsm->evicted = fsm->evicted || cause == FATAL_EVICTED;
    if (cause == FATAL_STATE_LOST) {
        fencing_disable(&fsm->fencing);
    }
    return decide_failure(fsm, failure_code);
}

/* ---- Steps ---- */

/* Returns whether `due_ms` has passed. If not, it schedules a step for that time. */
static bool is_due(struct agent_fsm *fsm, const struct fsm_input *input, uint64_t due_ms)
{
    if (input->now_ms < due_ms) {
        fsm->wake_ms = MIN(fsm->wake_ms, due_ms);
    }
    return input->now_ms >= due_ms;
}

/* A full store counts as missing only without running workers, which do not need it. */
static bool lacks_store(struct agent_fsm *fsm, const struct fsm_input *input)
{
    bool is_full = input->store == STORE_IS_FULL || !is_due(fsm, input, fsm->full_until_ms);
    return input->store == STORE_UNREACHABLE || input->store == STORE_HAS_ENDED ||
           (is_full && (!input->workers_run || fsm->restart_phase == RANK_RESTART_HOLDS_SURVIVORS));
}

static bool outage_has_timed_out(struct agent_fsm *fsm, const struct fsm_input *input)
{
    const struct fsm_config *config = &fsm->config;
    if (is_decided(fsm) || !lacks_store(fsm, input)) {
        fsm->outage_since_ms = 0;
        return false;
    }
    if (fsm->outage_since_ms == 0 || input->hold_ms > 0) {
        fsm->outage_since_ms = input->now_ms + input->hold_ms;
    }
    uint64_t lease_over_ms = fsm->outage_since_ms + config->lease_ms;
    if (!is_due(fsm, input, lease_over_ms)) {
        return false;
    }
    fsm->outage_ms = input->store == STORE_HAS_ENDED
                         ? config->lease_ms
                         : MAX(config->lease_ms, config->join_timeout_ms);
    /* Look again later: the port may close. */
    is_due(fsm, input, input->now_ms + config->lease_ms);
    return is_due(fsm, input, fsm->outage_since_ms + fsm->outage_ms);
}

static void give_up(struct agent_fsm *fsm, const struct fsm_input *input)
{
    enum fatal_error cause = input->store == STORE_HAS_ENDED ? FATAL_STATE_LOST : FATAL_LOCAL;
    fsm_on_fatal_error(fsm, cause, input->failure_code);
    /* Paused workers cannot use a grace period, so they are killed at once. */
    if (input->now_ms >= fencing_deadline_ms(&fsm->fencing, input->renewed_ms)) {
        fsm->evicted = true;
    }
}

/* Notices that the job has gone on without this node, or is about to. */
static void note_eviction(struct agent_fsm *fsm, const struct fsm_input *input)
{
    struct fencing *fencing = &fsm->fencing;
    if (fsm->state == AGENT_MEMBER && (input->store == STORE_SESSION_EXPIRED || fencing->revoked)) {
        fsm->evicted = true;
        if (!fsm->config.keep_survivors) {
            fencing_end_generation(fencing);
        }
    }
}

static enum action await_rejoins(struct agent_fsm *fsm, const struct fsm_input *input)
{
    /* The grace period starts over after a hold, and after the workers were paused. */
    if (is_due(fsm, input, fencing_deadline_ms(&fsm->fencing, input->renewed_ms))) {
        fsm->rejoin_until_ms = NEVER;
    } else if (fsm->restart_phase == RANK_RESTART_DUE || input->hold_ms > 0 ||
               fsm->rejoin_until_ms == NEVER) {
        fsm->rejoin_until_ms = input->now_ms + input->hold_ms + fsm->config.grace_ms;
    }
    if (fsm->restart_phase == RANK_RESTART_DUE) {
        set_restart_phase(fsm, RANK_RESTART_AWAITS_REJOINS);
        return ACTION_AWAIT_REJOINS;
    }
    if (input->survivors_wait) {
        set_restart_phase(fsm, RANK_RESTART_HOLDS_SURVIVORS);
        set_state(fsm, AGENT_IDLE);
        return ACTION_HOLD_SURVIVORS;
    }
    if (!is_due(fsm, input, fsm->rejoin_until_ms)) {
        return ACTION_WAIT;
    }
    set_restart_phase(fsm, RANK_RESTART_NONE);
    return ACTION_RESTART_WHOLE;
}

/* Gives up the survivors if the node must leave, or a generation has passed without them. */
static void review_restart_phase(struct agent_fsm *fsm)
{
    if (fsm->restart_phase == RANK_RESTART_HOLDS_SURVIVORS && fsm->fencing.over > fsm->number) {
        fsm->evicted = true;
    }
    if (fsm->evicted || fsm->stopped || is_decided(fsm)) {
        set_restart_phase(fsm, RANK_RESTART_NONE);
    }
}

static enum action step_running(struct agent_fsm *fsm, const struct fsm_input *input)
{
    const struct fencing *fencing = &fsm->fencing;
    if (fsm->evicted && !fsm->killed) {
        fsm->killed = fsm->stopped = true;
        return ACTION_KILL_WORKERS;
    }
    if (fsm->restart_phase != RANK_RESTART_NONE) {
        return await_rejoins(fsm, input);
    }
    if ((is_decided(fsm) || fsm->verdict != RUNNING) && !fsm->stopped) {
        fsm->stopped = true;
        return ACTION_STOP_WORKERS;
    }
    is_due(fsm, input, fencing_deadline_ms(fencing, input->renewed_ms));
    uint64_t ask_at_ms = MAX(fencing_first_query_ms(fencing, input->renewed_ms),
                             fsm->asked_ms + fencing_interval_ms(fencing));
    if (fsm->verdict == RUNNING && !fsm->killed && is_due(fsm, input, ask_at_ms)) {
        fsm->asked_ms = input->now_ms;
        return ACTION_ASK_WITNESSES;
    }
    return ACTION_WAIT;
}

/*
 * Keeps the gateway open for a grace period, since workers on other nodes may be saving a
 * checkpoint through this node's MASTER_ADDR.
 */
static bool must_linger(struct agent_fsm *fsm, const struct fsm_input *input)
{
    if (fsm->state != AGENT_MEMBER || !input->gateway_is_needed || input->store != STORE_SERVES ||
        fsm->config.keep_survivors || fsm->evicted ||
        fsm->verdict == WIRE__NOTICE__VERDICT__SUCCEEDED) {
        return false;
    }
    if (fsm->linger_until_ms == 0) {
        fsm->linger_until_ms = input->now_ms + fsm->config.grace_ms;
    }
    return !is_due(fsm, input, fsm->linger_until_ms);
}

/*
 * As a witness, this node may have promised another that the job will not go on without it. It must
 * not leave the generation until then, because that would let the store go on.
 */
static bool has_open_promise(struct agent_fsm *fsm, const struct fsm_input *input)
{
    return !is_due(fsm, input, fsm->fencing.promised_until_ms);
}

static enum action leave(struct agent_fsm *fsm, const struct fsm_input *input)
{
    if (fsm->signalled && fsm->state == AGENT_MEMBER && !fsm->reported_end) {
        fsm->reported_end = true;
        return ACTION_REPORT_PREEMPTED;
    }
    if (input->is_reporting_end || must_linger(fsm, input)) {
        return ACTION_WAIT;
    }
    fsm->fencing.is_leaving = true;
    if (has_open_promise(fsm, input)) {
        return ACTION_WAIT;
    }
    set_state(fsm, AGENT_LEFT);
    return ACTION_LEAVE;
}

static enum action step_finished(struct agent_fsm *fsm, const struct fsm_input *input)
{
    if (fsm->verdict == RESTART || fsm->evicted) {
        if (must_linger(fsm, input)) {
            return ACTION_WAIT;
        }
        set_state(fsm, AGENT_IDLE);
        set_restart_phase(fsm, RANK_RESTART_NONE);
        return ACTION_END_GENERATION;
    }
    if (!fsm->reported_end && (input->failure_code == 0 || fsm->config.keep_survivors)) {
        fsm->reported_end = true;
        return ACTION_REPORT_DONE;
    }
    return ACTION_WAIT;
}

static enum action step_joining(struct agent_fsm *fsm, const struct fsm_input *input)
{
    const struct fencing *fencing = &fsm->fencing;
    if (input->store == STORE_SESSION_EXPIRED) {
        if (fsm->state == AGENT_JOINING) {
            set_state(fsm, AGENT_IDLE);
        }
        return ACTION_RENEW_SESSION;
    }
    if (fencing->over == fencing->number && has_open_promise(fsm, input)) {
        return ACTION_WAIT;
    }
    bool has_store = input->store == STORE_SERVES || input->store == STORE_NOT_REACHED_YET;
    if (fsm->state == AGENT_IDLE && has_store && is_due(fsm, input, fsm->join_at_ms)) {
        set_state(fsm, AGENT_JOINING);
        return ACTION_JOIN;
    }
    if (fsm->state == AGENT_JOINING && fsm->released < fencing->over) {
        fsm->released = fencing->over;
        return ACTION_RELEASE;
    }
    return ACTION_WAIT;
}

static enum action next_action(struct agent_fsm *fsm, const struct fsm_input *input)
{
    fsm->wake_ms = NEVER;
    if (fsm->state == AGENT_LEFT) {
        return ACTION_WAIT;
    }
    if (outage_has_timed_out(fsm, input)) {
        give_up(fsm, input);
        return ACTION_GIVE_UP;
    }
    note_eviction(fsm, input);
    review_restart_phase(fsm);
    if (input->workers_run && fsm->restart_phase != RANK_RESTART_HOLDS_SURVIVORS) {
        return step_running(fsm, input);
    }
    if (is_decided(fsm)) {
        return leave(fsm, input);
    }
    return fsm->state == AGENT_MEMBER ? step_finished(fsm, input) : step_joining(fsm, input);
}

static void check_invariants(const struct agent_fsm *fsm, const struct fsm_input *input)
{
    bool is_member = fsm->state == AGENT_MEMBER;
    bool holds_survivors = fsm->restart_phase == RANK_RESTART_HOLDS_SURVIVORS;
    assert(is_member || fsm->state == AGENT_LEFT || fsm->generation == 0);
    assert(is_decided(fsm) || (fsm->state != AGENT_LEFT && !fsm->signalled));
    assert(!fsm->killed || (fsm->stopped && fsm->evicted));
    /* A node awaits rejoins inside a generation, and holds its survivors between two. */
    assert(fsm->restart_phase == RANK_RESTART_NONE || holds_survivors != is_member);
    /* It never lets the store go on from a generation that it takes to be running. */
    assert(fsm->released <= fsm->fencing.over);
    assert(fsm->wake_ms > input->now_ms);
}

enum action fsm_step(struct agent_fsm *fsm, const struct fsm_input *input)
{
    enum action action = next_action(fsm, input);
    check_invariants(fsm, input);
    /* No worker outlives its generation, except a survivor that is held for the next. */
    bool only_survivors = !input->workers_run || fsm->restart_phase == RANK_RESTART_HOLDS_SURVIVORS;
    assert(only_survivors ||
           (action != ACTION_JOIN && action != ACTION_END_GENERATION && action != ACTION_LEAVE));
    /* A witness stays until its promises have run out. */
    assert(action != ACTION_LEAVE || input->now_ms >= fsm->fencing.promised_until_ms);
    return action;
}
