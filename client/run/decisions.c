#include "run/decisions.h"

#include <signal.h>
#include <stdlib.h>

#define RUNNING WIRE__NOTICE__VERDICT__RUNNING
#define RESTART WIRE__NOTICE__VERDICT__RESTART

enum {
    RETRY_MS = 500,
    FULL_FOR_MS = 6 * RETRY_MS, /* After a join that the store had no room for. */
};

void decisions_init(struct decisions *decisions, const struct decisions_config *config)
{
    *decisions = (struct decisions){.config = *config,
                                    .permits.lease_ms = config->lease_ms,
                                    .exit_code = UNDECIDED,
                                    .pin = config->node_rank,
                                    .last_node = NO_NODE};
}

void decisions_free(struct decisions *decisions)
{
    permits_free(&decisions->permits);
}

static bool is_decided(const struct decisions *decisions)
{
    return decisions->exit_code != UNDECIDED;
}

/* The first reason to end gives the exit code. Returns whether this is that one. */
static bool decide(struct decisions *decisions, uint32_t exit_code)
{
    bool is_first = !is_decided(decisions);
    decisions->exit_code = is_first ? (int)exit_code : decisions->exit_code;
    return is_first;
}

static bool decide_failure(struct decisions *decisions, uint32_t exit_code)
{
    return decide(decisions, exit_code % 256 != 0 ? exit_code % 256 : EXIT_FAILURE);
}

/* ---- The store's messages ---- */

static enum news follow_final_verdict(struct decisions *decisions, const Wire__Notice *notice)
{
    decisions->permits.over = decisions->permits.number;
    if (notice->verdict == WIRE__NOTICE__VERDICT__FENCED) {
        decisions->ousted = true;
    } else {
        permits_lift(&decisions->permits);
    }
    if (notice->verdict == WIRE__NOTICE__VERDICT__SUCCEEDED) {
        return decide(decisions, EXIT_SUCCESS) ? NEWS_SUCCEEDED : NEWS_NONE;
    }
    return decide_failure(decisions, notice->exit_code) ? NEWS_FAILED : NEWS_NONE;
}

enum news decisions_on_notice(struct decisions *decisions, const Wire__Notice *notice,
                              const char *store_host, uint64_t unrenewed_ms)
{
    permits_on_notice(&decisions->permits, notice, store_host, unrenewed_ms);
    if (decisions->generation == 0 || notice->generation != decisions->generation) {
        return NEWS_NONE;
    }
    if (notice->verdict == decisions->verdict) {
        return notice->verdict == RUNNING && !is_decided(decisions) ? NEWS_RUNNING : NEWS_NONE;
    }
    decisions->verdict = notice->verdict;
    decisions->aborted = notice->aborted;
    if (notice->verdict == RESTART) {
        bool has_lost = notice->lost != NULL && notice->lost->n_runs > 0;
        decisions->round = decisions->config.replaces_ranks && has_lost ? ROUND_DUE : ROUND_NONE;
        return is_decided(decisions) ? NEWS_NONE : NEWS_RESTART;
    }
    return follow_final_verdict(decisions, notice);
}

static enum news take_place(struct decisions *decisions, const Wire__Joined *joined,
                            const char *store_host)
{
    permits_on_joined(&decisions->permits, joined, store_host);
    decisions->last_node = (int)joined->node_rank;
    decisions->rival_until_ms = 0;
    /* After a reconnect, the generation's verdict can come before the answer to the join. */
    if (joined->run != 0 && joined->number <= decisions->permits.over) {
        return NEWS_NONE;
    }
    decisions->generation = joined->generation;
    decisions->number = joined->number;
    /* A node that was set aside may come back in another place, and then keeps to that. */
    decisions->pin = decisions->pin == (int)joined->node_rank ? decisions->pin : NO_NODE;
    decisions->verdict = RUNNING;
    decisions->round = ROUND_NONE;
    decisions->ousted = decisions->stopped = decisions->killed = decisions->signed_off = false;
    decisions->linger_until_ms = 0;
    return NEWS_PLACED;
}

/* The holder may have just lost power. The store sees that after half a lease. */
static enum news outwait_rival(struct decisions *decisions, uint64_t now_ms)
{
    if (decisions->config.pin_is_optional) {
        decisions->pin = NO_NODE;
        return NEWS_PIN_DROPPED;
    }
    bool is_first = decisions->rival_until_ms == 0;
    if (is_first) {
        decisions->rival_until_ms = now_ms + MIN(decisions->config.lease_ms / 2 + RETRY_MS,
                                                 decisions->config.join_timeout_ms);
    } else if (now_ms >= decisions->rival_until_ms) {
        decide_failure(decisions, 0);
        return NEWS_REFUSED;
    }
    decisions->join_at_ms = now_ms + RETRY_MS;
    return is_first ? NEWS_PIN_IS_HELD : NEWS_NONE;
}

enum news decisions_on_answer(struct decisions *decisions, const Wire__Reply *to_join,
                              const char *store_host, uint64_t now_ms)
{
    decisions->is_joining = false;
    if (to_join->notice != NULL) {
        return follow_final_verdict(decisions, to_join->notice);
    }
    if (to_join->joined != NULL) {
        return take_place(decisions, to_join->joined, store_host);
    }
    Wire__Code code = to_join->error != NULL ? to_join->error->code : WIRE__CODE__PROTOCOL;
    bool is_of_run = decisions->permits.run != 0;
    if (code == WIRE__CODE__CONFLICT && decisions->pin != NO_NODE) {
        return outwait_rival(decisions, now_ms);
    }
    if (code == WIRE__CODE__TIMEOUT && is_of_run) {
        return NEWS_NONE; /* It has become a spare, and only the run's end is its end. */
    }
    if (code == WIRE__CODE__UNAVAILABLE && is_of_run) {
        decisions->join_at_ms = now_ms + RETRY_MS;
        decisions->full_until_ms = now_ms + FULL_FOR_MS;
        return NEWS_STORE_IS_FULL;
    }
    decide_failure(decisions, 0);
    return NEWS_REFUSED;
}

/* ---- Other reasons to end ---- */

void decisions_on_signal(struct decisions *decisions, int signal)
{
    if (decisions->signalled && signal == SIGINT) {
        decisions->linger_until_ms = 1;
    }
    decisions->signalled = true;
    decide(decisions, 128 + (uint32_t)signal);
}

bool decisions_on_setback(struct decisions *decisions, enum setback setback, uint32_t failure_code)
{
    decisions->ousted = decisions->ousted || setback == SETBACK_EVICTED;
    if (setback == SETBACK_STATE_LOST) {
        permits_lift(&decisions->permits);
    }
    return decide_failure(decisions, failure_code);
}

/* ---- Steps ---- */

/* Whether `due_ms` has come. If not, the next step is due no later than that. */
static bool has_come(struct decisions *decisions, const struct facts *facts, uint64_t due_ms)
{
    if (facts->now_ms < due_ms) {
        decisions->wake_ms = MIN(decisions->wake_ms, due_ms);
    }
    return facts->now_ms >= due_ms;
}

/* A full store holds up restarts and verdicts, but not workers. */
static bool misses_store(struct decisions *decisions, const struct facts *facts)
{
    bool is_full =
        facts->store == STORE_IS_FULL || !has_come(decisions, facts, decisions->full_until_ms);
    return facts->store == STORE_IS_AWAY || facts->store == STORE_HAS_ENDED ||
           (is_full && (!facts->workers_run || decisions->round == ROUND_HOLDS_SURVIVORS));
}

static bool has_waited_enough(struct decisions *decisions, const struct facts *facts)
{
    const struct decisions_config *config = &decisions->config;
    if (is_decided(decisions) || !misses_store(decisions, facts)) {
        decisions->missed_since_ms = 0;
        return false;
    }
    if (decisions->missed_since_ms == 0 || facts->hold_ms > 0) {
        decisions->missed_since_ms = facts->now_ms + facts->hold_ms;
    }
    uint64_t lease_over_ms = decisions->missed_since_ms + config->lease_ms;
    if (!has_come(decisions, facts, lease_over_ms)) {
        return false;
    }
    decisions->outage_ms = facts->store == STORE_HAS_ENDED
                               ? config->lease_ms
                               : MAX(config->lease_ms, config->join_timeout_ms);
    has_come(decisions, facts, facts->now_ms + config->lease_ms); /* Its port may close later. */
    return has_come(decisions, facts, decisions->missed_since_ms + decisions->outage_ms);
}

static void give_up(struct decisions *decisions, const struct facts *facts)
{
    enum setback setback = facts->store == STORE_HAS_ENDED ? SETBACK_STATE_LOST : SETBACK_LOCAL;
    decisions_on_setback(decisions, setback, facts->failure_code);
    /* Workers that are paused for good can make no use of a grace period. */
    if (facts->now_ms >= permits_expiry(&decisions->permits, facts->renewed_ms)) {
        decisions->ousted = true;
    }
}

/* The job has gone on without this node, or is about to. */
static void note_ousting(struct decisions *decisions, const struct facts *facts)
{
    struct permits *permits = &decisions->permits;
    if (decisions->generation != 0 && (facts->store == STORE_GAVE_US_UP || permits->revoked)) {
        decisions->ousted = true;
        permits->over = decisions->config.keep_survivors ? permits->over : permits->number;
    }
}

static enum action await_rejoins(struct decisions *decisions, const struct facts *facts)
{
    /* The grace period starts over after a hold, and after a pause for want of a permit. */
    if (has_come(decisions, facts, permits_expiry(&decisions->permits, facts->renewed_ms))) {
        decisions->rejoin_until_ms = NEVER;
    } else if (decisions->round == ROUND_DUE || facts->hold_ms > 0 ||
               decisions->rejoin_until_ms == NEVER) {
        decisions->rejoin_until_ms = facts->now_ms + facts->hold_ms + decisions->config.grace_ms;
    }
    if (decisions->round == ROUND_DUE) {
        decisions->round = ROUND_AWAITS_REJOINS;
        return ACTION_AWAIT_REJOINS;
    }
    if (facts->survivors_wait) {
        decisions->round = ROUND_HOLDS_SURVIVORS;
        decisions->generation = 0;
        return ACTION_HOLD_SURVIVORS;
    }
    if (!has_come(decisions, facts, decisions->rejoin_until_ms)) {
        return ACTION_WAIT;
    }
    decisions->round = ROUND_NONE;
    return ACTION_RESTART_WHOLE;
}

/* Survivors are of no use once the node must leave, or a generation has passed without them. */
static void review_round(struct decisions *decisions)
{
    if (decisions->round == ROUND_HOLDS_SURVIVORS && decisions->permits.over > decisions->number) {
        decisions->ousted = true;
    }
    if (decisions->ousted || decisions->stopped || is_decided(decisions)) {
        decisions->round = ROUND_NONE;
    }
}

static enum action steer_workers(struct decisions *decisions, const struct facts *facts)
{
    const struct permits *permits = &decisions->permits;
    if (decisions->ousted && !decisions->killed) {
        decisions->killed = decisions->stopped = true;
        return ACTION_KILL_WORKERS;
    }
    if (decisions->round != ROUND_NONE) {
        return await_rejoins(decisions, facts);
    }
    if ((is_decided(decisions) || decisions->verdict != RUNNING) && !decisions->stopped) {
        decisions->stopped = true;
        return ACTION_STOP_WORKERS;
    }
    has_come(decisions, facts, permits_expiry(permits, facts->renewed_ms));
    uint64_t ask_at_ms = MAX(permits_doubt_ms(permits, facts->renewed_ms),
                             decisions->asked_ms + permits_interval_ms(permits));
    if (decisions->verdict == RUNNING && !decisions->killed &&
        has_come(decisions, facts, ask_at_ms)) {
        decisions->asked_ms = facts->now_ms;
        return ACTION_ASK_WITNESSES;
    }
    return ACTION_WAIT;
}

/* Workers elsewhere may be saving a checkpoint through this node's MASTER_ADDR. */
static bool must_linger(struct decisions *decisions, const struct facts *facts)
{
    if (decisions->generation == 0 || !facts->gateway_is_needed || facts->store != STORE_SERVES ||
        decisions->config.keep_survivors || decisions->ousted ||
        decisions->verdict == WIRE__NOTICE__VERDICT__SUCCEEDED) {
        return false;
    }
    if (decisions->linger_until_ms == 0) {
        decisions->linger_until_ms = facts->now_ms + decisions->config.grace_ms;
    }
    return !has_come(decisions, facts, decisions->linger_until_ms);
}

/* Leaving a generation lets the store go on, which a witness may have promised not to. */
static bool is_bound(struct decisions *decisions, const struct facts *facts)
{
    return !has_come(decisions, facts, decisions->permits.promised_until_ms);
}

static enum action leave(struct decisions *decisions, const struct facts *facts)
{
    if (decisions->signalled && decisions->generation != 0 && !decisions->signed_off) {
        decisions->signed_off = true;
        return ACTION_SAY_FAREWELL;
    }
    if (facts->is_signing_off || must_linger(decisions, facts)) {
        return ACTION_WAIT;
    }
    decisions->permits.resigned = true;
    if (is_bound(decisions, facts)) {
        return ACTION_WAIT;
    }
    decisions->has_left = true;
    return ACTION_LEAVE;
}

static enum action wind_up(struct decisions *decisions, const struct facts *facts)
{
    if (decisions->verdict == RESTART || decisions->ousted) {
        if (must_linger(decisions, facts)) {
            return ACTION_WAIT;
        }
        decisions->generation = 0;
        decisions->round = ROUND_NONE;
        return ACTION_END_GENERATION;
    }
    if (!decisions->signed_off && (facts->failure_code == 0 || decisions->config.keep_survivors)) {
        decisions->signed_off = true;
        return ACTION_SIGN_OFF;
    }
    return ACTION_WAIT;
}

static enum action seek_place(struct decisions *decisions, const struct facts *facts)
{
    const struct permits *permits = &decisions->permits;
    if (facts->store == STORE_GAVE_US_UP) {
        decisions->is_joining = false;
        return ACTION_RENEW_SESSION;
    }
    if (permits->over == permits->number && is_bound(decisions, facts)) {
        return ACTION_WAIT;
    }
    bool has_store = facts->store == STORE_SERVES || facts->store == STORE_NOT_REACHED_YET;
    if (!decisions->is_joining && has_store && has_come(decisions, facts, decisions->join_at_ms)) {
        decisions->is_joining = true;
        return ACTION_JOIN;
    }
    if (decisions->is_joining && decisions->released < permits->over) {
        decisions->released = permits->over;
        return ACTION_RELEASE;
    }
    return ACTION_WAIT;
}

enum action decisions_step(struct decisions *decisions, const struct facts *facts)
{
    decisions->wake_ms = NEVER;
    if (decisions->has_left) {
        return ACTION_WAIT;
    }
    if (has_waited_enough(decisions, facts)) {
        give_up(decisions, facts);
        return ACTION_GIVE_UP;
    }
    note_ousting(decisions, facts);
    review_round(decisions);
    if (facts->workers_run && decisions->round != ROUND_HOLDS_SURVIVORS) {
        return steer_workers(decisions, facts);
    }
    if (is_decided(decisions)) {
        return leave(decisions, facts);
    }
    return decisions->generation != 0 ? wind_up(decisions, facts) : seek_place(decisions, facts);
}
