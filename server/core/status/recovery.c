/* Records the milestones of a restart, and describes its phases. */
#include "server/core/status/recovery.h"

#include "server/core/members/verdict.h"
#include "server/core/status/parts.h"

enum {
    PATIENCE_MS = 2 * 60 * 1000
};

static void reach(struct milestone *milestone, uint64_t at_ms, const struct participant *last)
{
    free(milestone->host);
    *milestone = (struct milestone){true, at_ms, last != NULL ? strdup(last->host) : NULL};
}

void recovery_on_cause(struct generation *generation, const struct participant *culprit,
                       uint64_t age_ms)
{
    struct timeline *next = &generation->recovery.next;
    uint64_t now_ms = generation->job->core->now_ms;
    if (generation->settings.launcher && !next->ends[RECOVERY_DETECTING].is_reached) {
        uint64_t formed_ms = generation->timings.phases[PHASE_JOINING].to_ms;
        next->failed_ms = now_ms - MIN(age_ms, now_ms - formed_ms);
        reach(&next->ends[RECOVERY_DETECTING], now_ms, culprit);
    }
}

void recovery_on_stopped(struct generation *generation, const struct participant *last)
{
    struct milestone *ends = generation->recovery.next.ends;
    if (ends[RECOVERY_DETECTING].is_reached) {
        reach(&ends[RECOVERY_STOPPING], generation->job->core->now_ms, last);
    }
}

static void tell(struct generation *generation)
{
    timer_cancel(&generation->job->core->timers, &generation->recovery.patience);
    generation->recovery.is_told = true;
    if (generation_is_running(generation)) {
        verdict_schedule_notice(generation);
    }
}

static void on_patience_over(struct timer *timer)
{
    tell(OWNER(timer, struct generation, recovery.patience));
}

void recovery_on_forming(struct generation *generation)
{
    struct job *job = generation->job;
    struct timeline *begun = job->generation != NULL ? &job->generation->recovery.next : NULL;
    if (!job->restarting || begun == NULL || !begun->ends[RECOVERY_STOPPING].is_reached) {
        return;
    }
    struct recovery *recovery = &generation->recovery;
    recovery->start = *begun;
    *begun = (struct timeline){0};
    reach(&recovery->start.ends[RECOVERY_FORMING], job->core->now_ms,
          generation->timings.phases[PHASE_JOINING].last);
    recovery->patience.fire = on_patience_over;
    core_set_timer(job->core, &recovery->patience, PATIENCE_MS);
}

void recovery_on_collective(struct generation *generation, const struct participant *last)
{
    struct milestone *ends = generation->recovery.start.ends;
    if (!ends[RECOVERY_FORMING].is_reached || ends[RECOVERY_CONNECTING].is_reached ||
        !generation_is_running(generation)) {
        return;
    }
    const struct phase *starting = &generation->timings.phases[PHASE_STARTING];
    if (starting->last != NULL) {
        reach(&ends[RECOVERY_IMPORTING], starting->to_ms, starting->last);
    }
    reach(&ends[RECOVERY_CONNECTING], generation->job->core->now_ms, last);
    tell(generation);
    history_note(generation->job, EVENT_RECOVERED, NULL, "%s", phrase_recovery(generation).chars);
}

/* ---- Describing ---- */

static bool all_have_connected(const struct generation *generation)
{
    uint32_t rank = 0;
    while (rank < generation->size && generation->members[rank].connected) {
        rank++;
    }
    return rank == generation->size;
}

/* Returns how many phases are known. */
static size_t list_phases(const struct generation *generation, Wire__Phase rows[RECOVERY_PHASES])
{
    static const char *const NAMES[] = {"detecting", "stopping", "forming", "importing",
                                        "connecting"};
    struct timeline timeline = generation->recovery.start;
    struct milestone *ends = timeline.ends;
    const struct phase *starting = &generation->timings.phases[PHASE_STARTING];
    if (ends[RECOVERY_FORMING].is_reached && !ends[RECOVERY_CONNECTING].is_reached &&
        starting->last != NULL && all_have_connected(generation)) {
        ends[RECOVERY_IMPORTING] =
            (struct milestone){true, starting->to_ms, wire_string(starting->last->host)};
    }
    size_t count = 0;
    uint64_t from_ms = timeline.failed_ms;
    for (size_t i = 0; i < RECOVERY_PHASES; i++) {
        if (ends[i].is_reached) {
            Wire__Phase row = WIRE__PHASE__INIT;
            /* If workers do not meet at the store, it cannot see where importing ends. */
            row.name = wire_string(count == i ? NAMES[i] : "importing and connecting");
            row.start_ms = from_ms - timeline.failed_ms;
            row.took_ms = ends[i].at_ms - from_ms;
            row.last_host = wire_string(ends[i].host);
            rows[count++] = row;
            from_ms = ends[i].at_ms;
        }
    }
    return count;
}

struct phrase phrase_recovery(const struct generation *generation)
{
    const struct recovery *recovery = &generation->recovery;
    Wire__Phase rows[RECOVERY_PHASES];
    bool is_due = recovery->is_told || !generation_is_running(generation);
    size_t count = is_due ? list_phases(generation, rows) : 0;
    if (count == 0) {
        return (struct phrase){""};
    }
    bool is_whole = recovery->start.ends[RECOVERY_CONNECTING].is_reached;
    struct text text = {0};
    text_add(&text, is_whole ? "recovered in %s" : "restarted in %s, with no collective seen since",
             DURATION(rows[count - 1].start_ms + rows[count - 1].took_ms));
    for (size_t i = 0; i < count; i++) {
        text_add(&text, "%s %s %s", i == 0 ? ":" : ",", rows[i].name, DURATION(rows[i].took_ms));
    }
    return phrase_of("%s", text.chars);
}

void recovery_describe(struct arena *arena, const struct generation *generation,
                       Wire__JobStatus *status)
{
    Wire__Phase rows[RECOVERY_PHASES];
    size_t count = list_phases(generation, rows);
    status->recovery = NEW_LIST(arena, RECOVERY_PHASES);
    for (size_t i = 0; i < count && !arena->exhausted; i++) {
        status->recovery[status->n_recovery++] = arena_copy(arena, &rows[i], sizeof rows[i]);
    }
}

void recovery_free(struct generation *generation)
{
    struct recovery *recovery = &generation->recovery;
    timer_cancel(&generation->job->core->timers, &recovery->patience);
    for (size_t i = 0; i < RECOVERY_PHASES; i++) {
        free(recovery->start.ends[i].host);
        free(recovery->next.ends[i].host);
    }
}
