#include "backends/watchdog.h"

#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>

#include "base/clock.h"

enum {
    SPIN_MS = 2,
    CHECK_EVERY_MS = 50,
    FIRST_ASK_MS = 200,
    LONGEST_ASK_MS = 10 * 1000,
};

static struct phrase report_key(const struct watchdog *watchdog)
{
    return phrase_of("muster/failed/%016" PRIx64, watchdog->token);
}

void watchdog_report(const struct watchdog *watchdog, const muster_error *cause)
{
    /* What the store told the caller, it tells the others as well. */
    bool is_news = cause->status != MUSTER_PEER_LOST && cause->status != MUSTER_PEER_FAILED &&
                   cause->status != MUSTER_STALE && cause->status != MUSTER_UNAVAILABLE &&
                   cause->status != MUSTER_OUTCOME_UNKNOWN;
    if (is_news) {
        struct text report = {0};
        text_add(&report, "%d on %s failed: %s", muster_rank(muster_world(watchdog->group)),
                 ESCAPED(muster_host(watchdog->group)), cause->message);
        bool first = false;
        muster_compare_set(muster_generation_keys(watchdog->group),
                           muster_text(report_key(watchdog).chars), NULL, muster_text(report.chars),
                           &first, NULL, NULL);
    }
}

/* Asks ever more rarely, so that a slow init of a large job costs the store little. */
static muster_status ask_for_report(struct watchdog *watchdog, uint64_t now, muster_error *error)
{
    uint64_t pause =
        MIN(MAX(watchdog->asked_ms - watchdog->started_ms, FIRST_ASK_MS), LONGEST_ASK_MS);
    if (watchdog->token == 0 || now < watchdog->asked_ms + pause) {
        return MUSTER_OK;
    }
    watchdog->asked_ms = now;
    muster_bytes report;
    if (muster_get(muster_generation_keys(watchdog->group), muster_text(report_key(watchdog).chars),
                   0, &report, NULL) != MUSTER_OK) {
        return MUSTER_OK;
    }
    error_set(error, MUSTER_PEER_FAILED, "gave up %s because rank %s", watchdog->task,
              (char *)report.data);
    error_blame(error, RANK_RANGE(strtol(report.data, NULL, 10), 1));
    muster_bytes_free(&report);
    return MUSTER_PEER_FAILED;
}

static muster_status check_group(struct watchdog *watchdog, uint64_t now, muster_error *error)
{
    /* The job's clock is never ahead of the other, so it seldom needs reading. */
    bool late =
        now >= watchdog->deadline_ms && group_left_ms(watchdog->group, watchdog->deadline_ms) == 0;
    if (now < watchdog->checked_ms + CHECK_EVERY_MS && !late) {
        return MUSTER_OK;
    }
    watchdog->checked_ms = now;
    muster_status status = muster_health(watchdog->group, error);
    status = status != MUSTER_OK ? status : ask_for_report(watchdog, now, error);
    if (status == MUSTER_OK && group_is_interrupted(watchdog->group)) {
        return error_set(error, MUSTER_INTERRUPTED, "interrupted while %s", watchdog->task);
    }
    if (status == MUSTER_OK && late) {
        return error_set(error, MUSTER_TIMEOUT,
                         "timed out inside the collective library while %s, with no member lost; "
                         "check that all make the same calls and can reach each other",
                         watchdog->task);
    }
    return status;
}

muster_status watchdog_check(struct watchdog *watchdog, muster_error *error)
{
    uint64_t now = clock_now_ms();
    if (watchdog->started_ms == 0) {
        watchdog->started_ms = watchdog->checked_ms = watchdog->asked_ms = now;
    }
    if (watchdog->cancelled != NULL && atomic_load(watchdog->cancelled)) {
        return error_set(error, MUSTER_ABORTED, "the communicator was aborted while %s",
                         watchdog->task);
    }
    return watchdog->group != NULL ? check_group(watchdog, now, error) : MUSTER_OK;
}

muster_status watchdog_pause(struct watchdog *watchdog, muster_error *error)
{
    if (watchdog->started_ms == 0 || clock_now_ms() < watchdog->started_ms + SPIN_MS) {
        sched_yield();
    } else {
        nanosleep(&(struct timespec){.tv_nsec = 200L * 1000}, NULL);
    }
    return watchdog_check(watchdog, error);
}
