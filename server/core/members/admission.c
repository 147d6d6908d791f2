/* Checks a join against the job's attempt, its running generation and its wait list. */
#include "server/core/members/admission.h"

#include <inttypes.h>

#include "server/core/members/identity.h"
#include "server/core/members/verdict.h"

#define REFUSE(refusal, code, ...)                                                                 \
    (*(refusal) = outcome_failure(WIRE__CODE__##code, NULL, __VA_ARGS__), false)

/* ---- Attempts ---- */

static struct phrase phrase_attempt(const uint64_t parts[ATTEMPT_PARTS])
{
    return parts[1] == 0 ? phrase_of("attempt %" PRIu64, parts[0])
                         : phrase_of("attempt %" PRIu64 ".%" PRIu64, parts[0], parts[1]);
}

/*
 * Returns the first waiting or running participant of the same scheduler job, or with `any`, of
 * any.
 */
static const struct participant *find_predecessor(const struct job *job,
                                                  const struct participant *participant, bool any)
{
    LIST_EACH (struct participant, other, &job->rendezvous.wait_list, in_wait_list) {
        if (any || identity_same_scheduler_job(other, participant)) {
            return other;
        }
    }
    const struct generation *running = job_running(job);
    for (uint32_t i = 0; running != NULL && i < running->participant_count; i++) {
        if (any || identity_same_scheduler_job(running->participants[i], participant)) {
            return running->participants[i];
        }
    }
    return NULL;
}

/*
 * Returns whether the whole job runs in the participant's scheduler job. Only then does a requeue
 * supersede it: that scheduler job may hold just a spare, or a part of the world.
 */
static bool is_one_scheduler_job(const struct job *job, const struct participant *participant)
{
    const struct generation *running = job_running(job);
    bool same = true;
    for (uint32_t i = 0; running != NULL && i < running->participant_count; i++) {
        same = same && identity_same_scheduler_job(running->participants[i], participant);
    }
    LIST_EACH (struct participant, other, &job->rendezvous.wait_list, in_wait_list) {
        same = same && (running != NULL || identity_same_scheduler_job(other, participant));
    }
    return same;
}

static void fence(struct job *job, const char *attempt)
{
    struct phrase cause = phrase_of("%s of the job has taken over", attempt);
    rendezvous_refuse_all(
        job, outcome_failure(WIRE__CODE__STALE, NULL, "%s; stop this one", cause.chars));
    if (job_running(job) != NULL) {
        generation_fence(job->generation, cause.chars);
    }
}

bool admission_settle_attempt(struct job *job, const struct participant *participant,
                              const uint64_t attempt[ATTEMPT_PARTS], struct outcome **refusal)
{
    int order = 0;
    for (size_t i = 0; i < ATTEMPT_PARTS && order == 0; i++) {
        order = COMPARE(attempt[i], job->attempt[i]);
    }
    struct phrase ours = phrase_attempt(attempt);
    struct phrase theirs = phrase_attempt(job->attempt);
    const struct participant *current = find_predecessor(job, participant, true);
    const struct participant *sibling =
        participant->identity != NULL ? find_predecessor(job, participant, false) : NULL;
    if (order == 0 && sibling != NULL) {
        order = COMPARE(participant->identity->requeues, sibling->identity->requeues);
        order = order > 0 && !is_one_scheduler_job(job, participant) ? 0 : order;
        ours = phrase_of("attempt %" PRIu64, participant->identity->requeues);
        theirs = phrase_of("attempt %" PRIu64, sibling->identity->requeues);
    }
    struct text why;
    if (order != 0 && current != NULL && !identity_may_supersede(current, participant, &why)) {
        return REFUSE(refusal, MISMATCH, "job %s is taken: %s", QUOTED(job->name), why.chars);
    }
    if (order < 0 && current != NULL) {
        return REFUSE(refusal, STALE, "this is %s of job %s, but %s has taken over; stop this one",
                      ours.chars, QUOTED(job->name), theirs.chars);
    }
    if (order > 0 && current != NULL) {
        fence(job, ours.chars);
    }
    if (order != 0 || (current == NULL && !job->restarting)) {
        job_start_afresh(job);
    }
    memcpy(job->attempt, attempt, sizeof job->attempt);
    return true;
}

/* ---- The running job ---- */

bool admission_awaits_end(const struct job *job, const struct participant *participant)
{
    const struct generation *last = job->generation;
    if (!last->cause.preempted || !last->settings.launcher || last->settings.keep_survivors) {
        return false;
    }
    struct outcome *refusal = NULL;
    bool fits = admission_fits_run(job, participant, &refusal);
    outcome_drop(refusal);
    return !fits;
}

bool admission_finds_run(const struct job *job, const struct participant *participant)
{
    const struct generation *last = job->generation;
    if ((job_running(job) == NULL && !job->restarting) || participant->has_run ||
        participant->run != 0) {
        return true;
    }
    if (!verdict_is_open(last)) {
        return false;
    }
    /* A private store has only one run, and a waiting spare shows that its run is alive. */
    if (job->core->config.only_job != NULL ||
        (job->rendezvous.wait_count > 0 && !job->rendezvous.is_next_run)) {
        return true;
    }
    bool heard = false;
    for (uint32_t i = 0; i < last->participant_count && !heard; i++) {
        heard = participant_is_heard(last->participants[i]);
    }
    return heard && !admission_awaits_end(job, participant);
}

bool admission_fits_run(const struct job *job, const struct participant *participant,
                        struct outcome **refusal)
{
    const struct generation *generation = job->generation;
    if (identity_is_returning(generation, participant) &&
        participant->node_pin == generation->participants[participant->last_node]->node_pin) {
        return true;
    }
    struct comparison comparison = {.newcomer = participant, .formed = true};
    for (uint32_t i = 0; i < generation->participant_count; i++) {
        if (!comparison_add(&comparison, generation->participants[i])) {
            break;
        }
    }
    struct text why;
    return (comparison_admits(&comparison, &why) &&
            (!generation->settings.launcher ||
             participants_agree(generation->participants[0], participant, &why))) ||
           REFUSE(refusal, MISMATCH, "job %s is already running: %s", QUOTED(job->name), why.chars);
}

/* ---- The participants that wait ---- */

static bool fits_wait_list(const struct job *job, const struct participant *participant,
                           struct outcome **refusal)
{
    struct comparison comparison = {.newcomer = participant};
    LIST_EACH (struct participant, other, &job->rendezvous.wait_list, in_wait_list) {
        if (!comparison_add(&comparison, other)) {
            break;
        }
    }
    struct text why;
    return comparison_admits(&comparison, &why) ||
           REFUSE(refusal, MISMATCH, "job %s is already forming: %s", QUOTED(job->name), why.chars);
}

/* Returns a participant that holds a pin that this one wants, and shows no sign of leaving. */
static const struct participant *find_rival(const struct job *job,
                                            const struct participant *participant)
{
    const struct rendezvous *rendezvous = &job->rendezvous;
    uint32_t from = (uint32_t)first_pin(participant);
    uint32_t count = pin_length(participant);
    if (count > 0 && rendezvous->pins != NULL && from + count <= rendezvous->pin_count &&
        memchr(rendezvous->pins + from, PIN_TAKEN, count) != NULL) {
        LIST_EACH (struct participant, other, &rendezvous->wait_list, in_wait_list) {
            uint32_t other_from = (uint32_t)first_pin(other);
            if (pin_length(other) > 0 && other_from < from + count &&
                from < other_from + pin_length(other)) {
                return other;
            }
        }
    }
    const struct generation *running = job_running(job);
    if (running == NULL || !generation_is_running(running) || running->cause.preempted) {
        return NULL;
    }
    bool by_node = participant->settings.launcher && running->settings.launcher;
    for (uint32_t pin = from;
         pin < from + count && pin < (by_node ? running->participant_count : running->size);
         pin++) {
        const struct participant *holder =
            by_node ? running->participants[pin] : generation_participant(running, pin);
        bool holds = by_node ? holder->node_pin == participant->node_pin && !holder->finished
                             : generation_is_alive(running, pin);
        if (holds && participant_is_heard(holder)) {
            return holder;
        }
    }
    return NULL;
}

static void add_pinned(struct ranks *ranks, const struct participant *participant)
{
    if (participant->rank_pin != UNPINNED) {
        ranks_add(ranks, (uint32_t)participant->rank_pin);
    }
}

/* If the settings differ, either side may be wrong, so this refuses the waiting ones too. */
static bool agrees_with_wait_list(struct job *job, const struct participant *participant,
                                  struct outcome **refusal)
{
    const struct participant *waiting = rendezvous_first(&job->rendezvous);
    struct text why;
    if (waiting == NULL || participants_agree(waiting, participant, &why)) {
        return true;
    }
    struct ranks sides = {0};
    add_pinned(&sides, waiting);
    add_pinned(&sides, participant);
    *refusal = outcome_failure(WIRE__CODE__MISMATCH, &sides, "job %s cannot form: %s",
                               QUOTED(job->name), why.chars);
    ranks_free(&sides);
    history_note_failure(job, *refusal);
    rendezvous_refuse_all(job, outcome_share(*refusal));
    return false;
}

/* Returns whether the job's latest generation is the run that a newcomer would belong to. */
static bool run_goes_on(const struct job *job, const struct participant *participant)
{
    if (job->generation == NULL) {
        return false;
    }
    /* A private store has one run, even after its verdict, unless a newer attempt took over. */
    bool is_private = job->core->config.only_job != NULL &&
                      job->generation->verdict != WIRE__NOTICE__VERDICT__FENCED;
    bool goes_on = job_running(job) != NULL
                       ? run_is_open(job)
                       : (run_is_open(job) || is_private) && job->generation->settings.launcher;
    return goes_on && admission_finds_run(job, participant);
}

/* ---- Evictions ---- */

void admission_bar(struct job *job, const struct participant *participant)
{
    if (participant->settings.launcher && participant->identity != NULL) {
        memmove(job->evicted + 1, job->evicted, sizeof job->evicted - sizeof *job->evicted);
        job->evicted[0] = participant->identity->process;
        job_touch(job);
    }
}

/* A launcher that was evicted while out of touch thinks that its lease ran out, and joins again. */
static bool was_evicted(const struct job *job, const struct participant *participant)
{
    bool found = false;
    for (size_t i = 0; i < LENGTH(job->evicted) && participant->identity != NULL; i++) {
        found =
            found || (job->evicted[i] != 0 && job->evicted[i] == participant->identity->process);
    }
    return found;
}

bool admission_allows(struct job *job, struct participant *participant, struct outcome **refusal)
{
    if (was_evicted(job, participant)) {
        return REFUSE(refusal, STALE,
                      "this launcher got evicted by an operator; it is out of job %s",
                      QUOTED(job->name));
    }
    bool goes_on = run_goes_on(job, participant);
    if (goes_on && participant->run != 0 && find_rival(job, participant) != NULL) {
        /* It was replaced while it was away, so it is a spare now. */
        participant->node_pin = UNPINNED;
    }
    bool fits = goes_on ? admission_fits_run(job, participant, refusal)
                        : fits_wait_list(job, participant, refusal);
    if (!fits || !agrees_with_wait_list(job, participant, refusal)) {
        return false;
    }
    const struct participant *rival = find_rival(job, participant);
    return rival == NULL ||
           REFUSE(refusal, CONFLICT,
                  "%s %d of job %s is claimed twice, first from %s and now from %s; give each %s "
                  "its own, or give unrelated jobs different names",
                  participant->settings.launcher ? "node rank" : "rank", first_pin(participant),
                  QUOTED(job->name), ESCAPED(rival->host), ESCAPED(participant->host),
                  participant->settings.launcher ? "node" : "worker");
}
