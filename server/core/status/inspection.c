/* Handles the Inspect request in rounds, each of which collects fresh samples. */
#include "server/core/status/inspection.h"

#include "server/core/status/fault.h"
#include "server/core/status/parts.h"
#include "server/core/status/samples.h"
#include "server/core/status/stacks.h"

#define PURPOSE(name) WIRE__INSPECT__PURPOSE__##name

enum {
    ROUND_MS = 2000,
    SHARED_MS = 1000,
    MOST_SAMPLED_CULPRITS = 64
};

/* What a parked call asks for. */
struct question {
    Wire__Inspect__Purpose purpose;
    struct ranks ranks; /* Ascending. Empty for all. */
};

/* ---- Answering ---- */

static bool diagnose(struct arena *arena, struct generation *generation, struct survey *survey,
                     Wire__Inspection *inspection)
{
    Wire__JobStatus status = WIRE__JOB_STATUS__INIT;
    if (survey_take(survey, generation, true, arena)) {
        status_add_diagnosis(arena, generation->job, survey, &status);
    }
    inspection->diagnosis = status.diagnosis;
    return !arena->exhausted;
}

static struct outcome *answer(struct generation *generation, const struct question *question)
{
    struct arena arena = {0};
    struct survey survey;
    Wire__Inspection inspection = WIRE__INSPECTION__INIT;
    if (diagnose(&arena, generation, &survey, &inspection)) {
        fault_describe(&arena, &survey, &inspection);
    }
    if (question->purpose == PURPOSE(STACKS)) {
        stacks_group(&arena, generation,
                     question->ranks.count > 0 ? &question->ranks : RANK_RANGE(0, generation->size),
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
    for (Wire__Inspect__Purpose purpose = 0; (int)purpose < INSPECTION_PURPOSES; purpose++) {
        struct shared_answer *shared = &inspection->shared[purpose];
        if (shared->is_under_way) {
            outcome_drop(shared->outcome);
            *shared = (struct shared_answer){
                .outcome = answer(generation, &(struct question){.purpose = purpose}),
                .at_ms = core->now_ms};
        }
    }
    LIST_EACH (struct call, call, &inspection->calls, in_line) {
        const struct question *question = call->wait;
        list_remove(&call->in_line);
        if (question->ranks.count > 0) {
            call_settle(call, answer(generation, question));
        } else {
            call_answer(call, inspection->shared[question->purpose].outcome);
        }
    }
    for (uint32_t i = 0; i < generation->claim_count; i++) {
        generation->claims[i]->awaited_sample = 0;
    }
    inspection->awaited = 0;
}

static void on_deadline(struct timer *timer)
{
    finish_round(OWNER(timer, struct generation, inspection.deadline));
}

void inspection_on_sample(struct generation *generation, struct claim *claim, uint64_t answers)
{
    if (claim->awaited_sample != 0 && answers >= claim->awaited_sample) {
        claim->awaited_sample = 0;
        if (--generation->inspection.awaited == 0) {
            finish_round(generation);
        }
    }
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

static void ask_launcher(struct inspection *inspection, struct claim *claim,
                         struct outcome *request)
{
    if (claim->terms.launcher && claim->alive > 0 && claim_is_heard(claim) &&
        claim->awaited_sample != inspection->last_id && session_push(claim->session, request)) {
        inspection->awaited += claim->awaited_sample == 0;
        claim->awaited_sample = inspection->last_id;
    }
}

static void ask_launchers(struct generation *generation, const struct ranks *ranks, bool positions)
{
    Wire__SampleRequest request = WIRE__SAMPLE_REQUEST__INIT;
    request.id = ++generation->inspection.last_id;
    request.positions = positions;
    struct outcome *outcome = OUTCOME(.sample_request = &request);
    RANKS_EACH (each, ranks) {
        ask_launcher(&generation->inspection, generation_claim(generation, each.rank), outcome);
    }
    outcome_drop(outcome);
}

/* However many people poll the status, a culprit is interrupted only now and then. */
static void ask_culprits(struct generation *generation)
{
    struct arena arena = {0};
    struct survey survey;
    Wire__Inspection inspection = WIRE__INSPECTION__INIT;
    struct ranks culprits = {0};
    struct ranks due = {0};
    if (diagnose(&arena, generation, &survey, &inspection) && inspection.diagnosis != NULL) {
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

static void ask(struct generation *generation, const struct question *question)
{
    struct shared_answer *shared = &generation->inspection.shared[question->purpose];
    if (question->ranks.count > 0) {
        ask_launchers(generation, &question->ranks, false);
    } else if (!shared->is_under_way && question->purpose == PURPOSE(CULPRITS)) {
        ask_culprits(generation);
    } else if (!shared->is_under_way) {
        ask_launchers(generation, RANK_RANGE(0, generation->size),
                      question->purpose == PURPOSE(FAILURE));
    }
    shared->is_under_way |= question->ranks.count == 0;
}

static void question_free(void *wait)
{
    struct question *question = wait;
    ranks_free(&question->ranks);
    free(question);
}

static void interrupt(struct call *call, enum interruption why)
{
    list_remove(&call->in_line);
    if (why == CALL_DISCONNECTED || why == CALL_ORPHANED) {
        call_free(call);
    } else {
        CALL_FAIL(call, INTERRUPTED, "the inspection was interrupted");
    }
}

/* On failure, answers the call and returns NULL. */
static struct question *read_question(struct call *call, const struct generation *generation,
                                      const Wire__Inspect *inspect)
{
    struct ranks ranks = {0};
    if (!ranks_read_subset(inspect->ranks, generation->size, &ranks)) {
        CALL_FAIL(call, INVALID, "job %s has ranks 0 to %u; name some of those, each once",
                  QUOTED(generation->job->name), generation->size - 1);
        return NULL;
    }
    struct question *question = malloc(sizeof *question);
    if (question != NULL) {
        *question = (struct question){inspect->purpose, ranks_copy(&ranks)};
        ranks_sort(&question->ranks);
    }
    if (question != NULL && question->ranks.incomplete) {
        question_free(question);
        question = NULL;
    }
    if (question == NULL) {
        call_answer(call, NULL);
    }
    return question;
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
        CALL_FAIL(call, TOO_LARGE, "%s", why.chars);
    } else {
        return job->generation;
    }
    return NULL;
}

void inspection_handle(struct call *call, const Wire__Request *request)
{
    static const struct wait_type WAIT = {interrupt, question_free};
    struct generation *generation = generation_to_inspect(call, request->inspect);
    struct question *question =
        generation != NULL ? read_question(call, generation, request->inspect) : NULL;
    if (question == NULL) {
        return;
    }
    struct core *core = generation->job->core;
    struct inspection *inspection = &generation->inspection;
    const struct shared_answer *shared = &inspection->shared[question->purpose];
    /* Only launchers ask in floods, so only they get a cached answer. */
    if (call_session(call)->claim != NULL && question->ranks.count == 0 &&
        shared->outcome != NULL && core->now_ms < shared->at_ms + SHARED_MS) {
        question_free(question);
        call_answer(call, shared->outcome);
        return;
    }
    if (!timer_is_set(&inspection->deadline)) {
        list_init(&inspection->calls);
        inspection->deadline = (struct timer){.fire = on_deadline};
        timer_set(&core->timers, &inspection->deadline, core->now_ms + ROUND_MS);
    }
    call_park(call, &WAIT, question, WAIT_FOREVER);
    list_append(&inspection->calls, &call->in_line);
    ask(generation, question);
    if (inspection->awaited == 0) {
        finish_round(generation);
    }
}
