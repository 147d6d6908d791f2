/* Decides when a wait inside a collective library must end, and shares failures through a key. */
#include "sdk/group_watchdog.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "sdk/collective.h"

enum {
    CHECK_EVERY_MS = 50,
    FIRST_ASK_MS = 200,
    LONGEST_ASK_MS = 10 * 1000,
};

static struct phrase report_key(const struct group_watchdog *watchdog)
{
    return phrase_of("muster/failed/%016" PRIx64, watchdog->nonce);
}

bool group_watchdog_report(const struct group_watchdog *watchdog, const muster_error *cause)
{
    /* The others hear of these failures from the store, or cannot be told anyway. */
    bool is_news = cause->status != MUSTER_PEER_LOST && cause->status != MUSTER_PEER_FAILED &&
                   cause->status != MUSTER_STALE && cause->status != MUSTER_UNAVAILABLE &&
                   cause->status != MUSTER_OUTCOME_UNKNOWN;
    if (!is_news) {
        return true;
    }
    /* A report starts with the rank to blame. The first to time out may only have been waiting. */
    muster_group *group = watchdog->group;
    struct text report = {0};
    if (cause->status == MUSTER_TIMEOUT) {
        text_add(&report, "another member did: %s", cause->message);
    } else {
        text_add(&report, "%d on %s failed: %s", muster_rank(muster_world(group)),
                 ESCAPED(muster_host(group)), cause->message);
    }
    muster_keys keys = group_keys_until(group, watchdog->base.deadline_ms);
    keys.timeout_ms = MIN(keys.timeout_ms, FAILURE_TIMEOUT_MS);
    bool first = false;
    muster_status status = muster_compare_set(&keys, muster_text(report_key(watchdog).chars), NULL,
                                              muster_text(report.chars), &first, NULL, NULL);
    return status != MUSTER_UNAVAILABLE && status != MUSTER_OUTCOME_UNKNOWN;
}

/*
 * Checks for a peer's failure, ever more rarely, so that a large job's slow init costs the store
 * little.
 */
static muster_status ask_for_report(struct group_watchdog *watchdog, uint64_t now_ms,
                                    muster_error *error)
{
    uint64_t started_ms = watchdog->base.started_ms;
    uint64_t asked_ms = MAX(watchdog->asked_ms, started_ms);
    uint64_t pause_ms = MIN(MAX(asked_ms - started_ms, FIRST_ASK_MS), LONGEST_ASK_MS);
    if (watchdog->nonce == 0 || now_ms < asked_ms + pause_ms) {
        return MUSTER_OK;
    }
    watchdog->asked_ms = now_ms;
    muster_bytes report;
    if (muster_get(muster_generation_keys(watchdog->group), muster_text(report_key(watchdog).chars),
                   0, &report, NULL) != MUSTER_OK) {
        return MUSTER_OK;
    }
    const char *text = report.data;
    bool blames = isdigit((uint8_t)text[0]) != 0;
    muster_status status =
        error_set(error, blames ? MUSTER_PEER_FAILED : MUSTER_TIMEOUT, "gave up %s because %s%s",
                  watchdog->base.task, blames ? "rank " : "", text);
    if (blames) {
        error_blame(error, RANK_RANGE(strtol(text, NULL, 10), 1));
    }
    muster_bytes_free(&report);
    return status;
}

static muster_status check_group(struct watchdog *base, uint64_t now_ms, muster_error *error)
{
    struct group_watchdog *watchdog = OWNER(base, struct group_watchdog, base);
    /* The job's clock is never ahead of the monotonic one, so it is read only past the deadline. */
    bool late =
        now_ms >= base->deadline_ms && group_left_ms(watchdog->group, base->deadline_ms) == 0;
    if (now_ms < watchdog->checked_ms + CHECK_EVERY_MS && !late) {
        return MUSTER_OK;
    }
    watchdog->checked_ms = now_ms;
    muster_status status = muster_health(watchdog->group, error);
    status = status != MUSTER_OK ? status : ask_for_report(watchdog, now_ms, error);
    if (status == MUSTER_OK && group_is_interrupted(watchdog->group)) {
        return error_set(error, MUSTER_INTERRUPTED, "interrupted while %s", base->task);
    }
    if (status == MUSTER_OK && late) {
        return error_set(error, MUSTER_TIMEOUT,
                         "timed out inside the collective library while %s, with no member lost; "
                         "check that all make the same calls and can reach each other",
                         base->task);
    }
    return status;
}

struct group_watchdog group_watchdog_new(muster_group *group, const char *task,
                                         uint64_t deadline_ms, uint64_t nonce)
{
    return (struct group_watchdog){
        .base = {.task = task, .deadline_ms = deadline_ms, .check = check_group},
        .group = group,
        .nonce = nonce,
        .checked_ms = clock_now_ms(),
    };
}
