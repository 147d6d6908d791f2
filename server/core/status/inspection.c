/* Handles the Inspect request in rounds, each of which collects fresh samples. */
#include "server/core/status/inspection.h"

#include "server/core/status/fault.h"
#include "server/core/status/parts.h"
#include "server/core/status/samples.h"
#include "server/core/status/stacks.h"
#include "server/core/status/stalls.h"

#define PURPOSE(name) WIRE__INSPECT__PURPOSE__##name

enum {
    ROUND_MS = 2000,
    PAUSE_MS = 500,
    SHARED_MS = 1000,
    MOST_SAMPLED_CULPRITS = 64
};

/* What a parked call asks for. */
struct inspect_query {
    Wire__Inspect__Purpose purpose;
    struct ranks ranks; /* Ascending. Empty for all. */
};

/* ---- Answering ---- */

static bool diagnose(struct arena *arena, struct generation *generation, struct rank_states *states,
                     Wire__Inspection *inspection)
{
    Wire__JobStatus status = WIRE__JOB_STATUS__INIT;
    if (rank_states_take(states, generation, true, arena)) {
        status_add_diagnosis(arena, generation->job, states, &status);
    }
    inspection->diagnosis = status.diagnosis;
    return !arena->exhausted;
}

static struct outcome *answer(struct generation *generation, const struct inspect_query *query)
{
    struct arena arena = {0};
    struct rank_states states;
    Wire__Inspection inspection = WIRE__INSPECTION__INIT;
    if (diagnose(&arena, generation, &states, &inspection)) {
        fault_describe(&arena, &states, &inspection);
    }
    if (query->purpose == PURPOSE(STACKS)) {
        stacks_group(&arena, generation,
                     query->ranks.count > 0 ? &query->ranks : RANK_RANGE(0, generation->size),
                     &inspection);
    }
    struct outcome *outcome = arena.exhausted ? NULL : OUTCOME(.inspection = &inspection);
    arena_free(&arena);
    return outcome;
}

static void finish_round(struct generation *generation)
{
    struct inspection *inspection = &generation->inspection;
    struct core *core = generation->job->core;
    timer_cancel(&core->timers, &inspection->deadline);
    timer_cancel(&core->timers, &inspection->pause);
    inspection->has_paused = false;
    for (Wire__Inspect__Purpose purpose = 0; (int)purpose < INSPECTION_PURPOSES; purpose++) {
        struct shared_answer *shared = &inspection->shared[purpose];
        if (shared->is_under_way) {
            outcome_drop(shared->outcome);
            *shared = (struct shared_answer){
                .outcome = answer(generation, &(struct inspect_query){.purpose = purpose}),
                .at_ms = core->now_ms};
        }
    }
    LIST_EACH (struct call, call, &inspection->calls, in_line) {
        const struct inspect_query *query = call->wait;
        if (query->ranks.count > 0) {
            call_settle(call, answer(generation, query));
        } else {
            call_answer(call, inspection->shared[query->purpose].outcome);
        }
    }
    for (uint32_t i = 0; i < generation->participant_count; i++) {
        generation->participants[i]->awaited_sample = 0;
    }
    inspection->awaited = 0;
}

static void on_deadline(struct timer *timer)
{
    finish_round(OWNER(timer, struct generation, inspection.deadline));
}

void inspection_end(struct generation *generation)
{
    if (timer_is_set(&generation->inspection.deadline)) {
        finish_round(generation);
    }
    for (size_t i = 0; i < INSPECTION_PURPOSES; i++) {
        outcome_drop(generation->inspection.shared[i].outcome);
        generation->inspection.shared[i] = (struct shared_answer){0};
    }
}

/* ---- Asking ---- */

static void ask_launcher(struct inspection *inspection, struct participant *participant,
                         struct outcome *request)
{
    if (participant->settings.launcher && participant->alive > 0 &&
        participant_is_heard(participant) && participant->awaited_sample != inspection->last_id &&
        session_push(participant->session, request)) {
        inspection->awaited += participant->awaited_sample == 0;
        participant->awaited_sample = inspection->last_id;
    }
}

static void ask_launchers(struct generation *generation, const struct ranks *ranks, bool positions)
{
    Wire__SampleRequest request = WIRE__SAMPLE_REQUEST__INIT;
    request.id = ++generation->inspection.last_id;
    request.positions = positions;
    struct outcome *outcome = OUTCOME(.sample_request = &request);
    RANKS_EACH (each, ranks) {
        ask_launcher(&generation->inspection, generation_participant(generation, each.rank),
                     outcome);
    }
    outcome_drop(outcome);
}

/* However many people poll the status, a culprit is interrupted only now and then. */
static void ask_culprits(struct generation *generation)
{
    struct arena arena = {0};
    struct rank_states states;
    Wire__Inspection inspection = WIRE__INSPECTION__INIT;
    struct ranks culprits = {0};
    struct ranks due = {0};
    if (diagnose(&arena, generation, &states, &inspection) && inspection.diagnosis != NULL) {
        ranks_from_wire(inspection.diagnosis->ranks, generation->size, &culprits);
    }
    for (uint32_t i = 0; i < MIN(culprits.count, MOST_SAMPLED_CULPRITS); i++) {
        uint32_t rank = ranks_at(&culprits, i);
        if (sample_is_due(generation, rank,
                          generation->job->core->now_ms - inspection.diagnosis->waited_ms)) {
            ranks_add(&due, rank);
        }
    }
    ask_launchers(generation, &due, false);
    ranks_free(&due);
    arena_free(&arena);
}

static void ask(struct generation *generation, const struct inspect_query *query)
{
    struct shared_answer *shared = &generation->inspection.shared[query->purpose];
    if (query->ranks.count > 0) {
        ask_launchers(generation, &query->ranks, false);
    } else if (!shared->is_under_way && query->purpose == PURPOSE(CULPRITS)) {
        ask_culprits(generation);
    } else if (!shared->is_under_way) {
        ask_launchers(generation, RANK_RANGE(0, generation->size),
                      query->purpose == PURPOSE(FAILURE));
    }
    shared->is_under_way |= query->ranks.count == 0;
}

static void advance_round(struct generation *generation);

static void on_pause_over(struct timer *timer)
{
    struct generation *generation = OWNER(timer, struct generation, inspection.pause);
    ask_launchers(generation, RANK_RANGE(0, generation->size), true);
    advance_round(generation);
}

/*
 * Finishes the round once every launcher has answered. A wrong size can fail a peer before the
 * last ranks have entered the collective, so a round about a failure may first give them a moment.
 */
static void advance_round(struct generation *generation)
{
    struct inspection *inspection = &generation->inspection;
    if (inspection->awaited > 0 || timer_is_set(&inspection->pause)) {
        return;
    }
    if (inspection->shared[PURPOSE(FAILURE)].is_under_way && !inspection->has_paused &&
        stalls_may_gain_members(generation)) {
        inspection->has_paused = true;
        inspection->pause = (struct timer){.fire = on_pause_over};
        core_set_timer(generation->job->core, &inspection->pause, PAUSE_MS);
    } else {
        finish_round(generation);
    }
}

void inspection_on_sample(struct generation *generation, struct participant *participant,
                          uint64_t answers)
{
    if (participant->awaited_sample != 0 && answers >= participant->awaited_sample) {
        participant->awaited_sample = 0;
        generation->inspection.awaited--;
        advance_round(generation);
    }
}

static void query_free(void *wait)
{
    struct inspect_query *query = wait;
    ranks_free(&query->ranks);
    free(query);
}

static void interrupt(struct call *call, enum interruption why)
{
    if (why == CALL_DISCONNECTED || why == CALL_ORPHANED) {
        call_free(call);
    } else {
        CALL_FAIL(call, INTERRUPTED, "the inspection was interrupted");
    }
}

/* On failure, answers the call and returns NULL. */
static struct inspect_query *read_query(struct call *call, const struct generation *generation,
                                        const Wire__Inspect *inspect)
{
    struct ranks ranks = {0};
    if (!ranks_read_subset(inspect->ranks, generation->size, &ranks)) {
        CALL_FAIL(call, INVALID, "job %s has ranks 0 to %u; name some of those, each once",
                  QUOTED(generation->job->name), generation->size - 1);
        return NULL;
    }
    struct inspect_query *query = malloc(sizeof *query);
    struct ranks copy = ranks_copy(&ranks);
    if (query == NULL || copy.incomplete) {
        free(query);
        ranks_free(&copy);
        call_answer(call, NULL);
        return NULL;
    }
    ranks_sort(&copy);
    *query = (struct inspect_query){inspect->purpose, copy};
    return query;
}

/* On failure, answers the call and returns NULL. */
static struct generation *generation_to_inspect(struct call *call, const Wire__Inspect *inspect)
{
    const struct session *session = call_session(call);
    struct job *job =
        inspect->job[0] != '\0' ? job_find(session->core, inspect->job) : session->job;
    struct text why;
    if ((unsigned)inspect->purpose >= INSPECTION_PURPOSES) {
        CALL_FAIL(call, UNSUPPORTED, "this store does not know that inspection; upgrade it");
    } else if (job == NULL) {
        call_settle(call, job_unknown(inspect->job));
    } else if (job_running(job) == NULL) {
        CALL_FAIL(call, NOT_FOUND, "job %s has no running workers; see `storectl status`",
                  QUOTED(job->name));
    } else if (!budget_check_waits(session->budget, 1, &why)) {
        call_refuse(call, WIRE__CODE__TOO_LARGE, &why);
    } else {
        return job->generation;
    }
    return NULL;
}

void inspection_handle(struct call *call, const Wire__Request *request)
{
    static const struct wait_type WAIT = {interrupt, query_free};
    struct generation *generation = generation_to_inspect(call, request->inspect);
    struct inspect_query *query =
        generation != NULL ? read_query(call, generation, request->inspect) : NULL;
    if (query == NULL) {
        return;
    }
    struct core *core = generation->job->core;
    struct inspection *inspection = &generation->inspection;
    const struct shared_answer *shared = &inspection->shared[query->purpose];
    /* Only launchers ask in floods, so only they get a cached answer. */
    if (call_session(call)->participant != NULL && query->ranks.count == 0 &&
        shared->outcome != NULL && core->now_ms < shared->at_ms + SHARED_MS) {
        query_free(query);
        call_answer(call, shared->outcome);
        return;
    }
    if (!timer_is_set(&inspection->deadline)) {
        list_init(&inspection->calls);
        inspection->deadline = (struct timer){.fire = on_deadline};
        core_set_timer(core, &inspection->deadline, ROUND_MS);
    }
    call_park(call, &WAIT, query, WAIT_FOREVER);
    list_append(&inspection->calls, &call->in_line);
    ask(generation, query);
    advance_round(generation);
}
