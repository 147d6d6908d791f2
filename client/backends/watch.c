#include "backends/watch.h"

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

static struct phrase report_key(const struct watch *watch)
{
    return phrase_of("muster/failed/%016" PRIx64, watch->token);
}

void watch_report(const struct watch *watch, const muster_error *cause)
{
    /* What the store told the caller, it tells the others as well. */
    bool is_news = cause->status != MUSTER_PEER_LOST && cause->status != MUSTER_PEER_FAILED &&
                   cause->status != MUSTER_STALE && cause->status != MUSTER_UNAVAILABLE &&
                   cause->status != MUSTER_OUTCOME_UNKNOWN;
    if (is_news) {
        struct text report = {0};
        text_add(&report, "%d on %s failed: %s", muster_rank(muster_world(watch->group)),
                 ESCAPED(muster_host(watch->group)), cause->message);
        bool first = false;
        muster_compare_set(muster_generation_keys(watch->group),
                           muster_text(report_key(watch).chars), NULL, muster_text(report.chars),
                           &first, NULL, NULL);
    }
}

/* Asks ever more rarely, so that a slow init of a large job costs the store little. */
static muster_status ask_for_report(struct watch *watch, uint64_t now, muster_error *error)
{
    uint64_t pause = MIN(MAX(watch->asked_ms - watch->started_ms, FIRST_ASK_MS), LONGEST_ASK_MS);
    if (watch->token == 0 || now < watch->asked_ms + pause) {
        return MUSTER_OK;
    }
    watch->asked_ms = now;
    muster_bytes report;
    if (muster_get(muster_generation_keys(watch->group), muster_text(report_key(watch).chars), 0,
                   &report, NULL) != MUSTER_OK) {
        return MUSTER_OK;
    }
    error_set(error, MUSTER_PEER_FAILED, "gave up %s because rank %s", watch->task,
              (char *)report.data);
    struct run culprit = {.first = (int32_t)strtol(report.data, NULL, 10), .count = 1, .stride = 1};
    error_blame(error, &(struct ranks){.runs = &culprit, .run_count = 1, .count = 1});
    muster_bytes_free(&report);
    return MUSTER_PEER_FAILED;
}

static muster_status check_group(struct watch *watch, uint64_t now, muster_error *error)
{
    /* The job's clock is never ahead of the other, so it seldom needs reading. */
    bool late = now >= watch->deadline_ms && group_left_ms(watch->group, watch->deadline_ms) == 0;
    if (now < watch->checked_ms + CHECK_EVERY_MS && !late) {
        return MUSTER_OK;
    }
    watch->checked_ms = now;
    muster_status status = muster_health(watch->group, error);
    status = status != MUSTER_OK ? status : ask_for_report(watch, now, error);
    if (status == MUSTER_OK && group_is_interrupted(watch->group)) {
        return error_set(error, MUSTER_INTERRUPTED, "interrupted while %s", watch->task);
    }
    if (status == MUSTER_OK && late) {
        return error_set(error, MUSTER_TIMEOUT,
                         "timed out inside the collective library while %s, with no member lost; "
                         "check that all make the same calls and can reach each other",
                         watch->task);
    }
    return status;
}

muster_status watch_check(struct watch *watch, muster_error *error)
{
    uint64_t now = clock_now_ms();
    if (watch->started_ms == 0) {
        watch->started_ms = watch->checked_ms = watch->asked_ms = now;
    }
    if (watch->cancelled != NULL && atomic_load(watch->cancelled)) {
        return error_set(error, MUSTER_ABORTED, "the communicator was aborted while %s",
                         watch->task);
    }
    return watch->group != NULL ? check_group(watch, now, error) : MUSTER_OK;
}

muster_status watch_pause(struct watch *watch, muster_error *error)
{
    if (watch->started_ms == 0 || clock_now_ms() < watch->started_ms + SPIN_MS) {
        sched_yield();
    } else {
        nanosleep(&(struct timespec){.tv_nsec = 200L * 1000}, NULL);
    }
    return watch_check(watch, error);
}
