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
static const struct claim *find_predecessor(const struct job *job, const struct claim *claim,
                                            bool any)
{
    LIST_EACH (struct claim, other, &job->lobby.claims, in_lobby) {
        if (any || identity_same_scheduler_job(other, claim)) {
            return other;
        }
    }
    const struct generation *running = job_running(job);
    for (uint32_t i = 0; running != NULL && i < running->claim_count; i++) {
        if (any || identity_same_scheduler_job(running->claims[i], claim)) {
            return running->claims[i];
        }
    }
    return NULL;
}

/*
 * Returns whether the whole job runs in the participant's scheduler job. Only then does a requeue
 * supersede it: that scheduler job may hold just a spare, or a part of the world.
 */
static bool is_one_scheduler_job(const struct job *job, const struct claim *claim)
{
    const struct generation *running = job_running(job);
    bool same = true;
    for (uint32_t i = 0; running != NULL && i < running->claim_count; i++) {
        same = same && identity_same_scheduler_job(running->claims[i], claim);
    }
    LIST_EACH (struct claim, other, &job->lobby.claims, in_lobby) {
        same = same && (running != NULL || identity_same_scheduler_job(other, claim));
    }
    return same;
}

static void fence(struct job *job, const char *attempt)
{
    struct phrase cause = phrase_of("%s of the job has taken over", attempt);
    lobby_turn_away(job,
                    outcome_failure(WIRE__CODE__STALE, NULL, "%s; stop this one", cause.chars));
    if (job_running(job) != NULL) {
        generation_fence(job->generation, cause.chars);
    }
}

bool admission_settle_attempt(struct job *job, const struct claim *claim,
                              const uint64_t attempt[ATTEMPT_PARTS], struct outcome **refusal)
{
    int order = 0;
    for (size_t i = 0; i < ATTEMPT_PARTS && order == 0; i++) {
        order = COMPARE(attempt[i], job->attempt[i]);
    }
    struct phrase ours = phrase_attempt(attempt);
    struct phrase theirs = phrase_attempt(job->attempt);
    const struct claim *current = find_predecessor(job, claim, true);
    const struct claim *sibling =
        claim->identity != NULL ? find_predecessor(job, claim, false) : NULL;
    if (order == 0 && sibling != NULL) {
        order = COMPARE(claim->identity->requeues, sibling->identity->requeues);
        order = order > 0 && !is_one_scheduler_job(job, claim) ? 0 : order;
        ours = phrase_of("attempt %" PRIu64, claim->identity->requeues);
        theirs = phrase_of("attempt %" PRIu64, sibling->identity->requeues);
    }
    struct text why;
    if (order != 0 && current != NULL && !identity_may_supersede(current, claim, &why)) {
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

bool admission_finds_run(const struct job *job, const struct claim *claim)
{
    const struct generation *last = job->generation;
    if ((job_running(job) == NULL && !job->restarting) || claim->has_run || claim->run != 0) {
        return true;
    }
    if (!verdict_is_open(last)) {
        return false;
    }
    /* A private store has only one run, and a waiting spare shows that its run is alive. */
    bool heard = job->core->config.only_job != NULL ||
                 (job->lobby.claim_count > 0 && !job->lobby.is_next_run);
    for (uint32_t i = 0; i < last->claim_count && !heard; i++) {
        heard = claim_is_heard(last->claims[i]);
    }
    return heard;
}

bool admission_fits_run(const struct job *job, const struct claim *claim, struct outcome **refusal)
{
    const struct generation *generation = job->generation;
    if (identity_is_returning(generation, claim) &&
        claim->node_pin == generation->claims[claim->last_node]->node_pin) {
        return true;
    }
    struct comparison comparison = {.newcomer = claim, .formed = true};
    for (uint32_t i = 0; i < generation->claim_count; i++) {
        if (!comparison_add(&comparison, generation->claims[i])) {
            break;
        }
    }
    struct text why;
    return (comparison_admits(&comparison, &why) &&
            (!generation->terms.launcher || claims_agree(generation->claims[0], claim, &why))) ||
           REFUSE(refusal, MISMATCH, "job %s is already running: %s", QUOTED(job->name), why.chars);
}

/* ---- The claims that wait ---- */

static bool fits_lobby(const struct job *job, const struct claim *claim, struct outcome **refusal)
{
    struct comparison comparison = {.newcomer = claim};
    LIST_EACH (struct claim, other, &job->lobby.claims, in_lobby) {
        if (!comparison_add(&comparison, other)) {
            break;
        }
    }
    struct text why;
    return comparison_admits(&comparison, &why) ||
           REFUSE(refusal, MISMATCH, "job %s is already forming: %s", QUOTED(job->name), why.chars);
}

/* Returns a participant that holds a pin that this one wants, and shows no sign of leaving. */
static const struct claim *find_rival(const struct job *job, const struct claim *claim)
{
    const struct lobby *lobby = &job->lobby;
    uint32_t from = (uint32_t)seat_of(claim);
    uint32_t count = seats_needed(claim);
    if (count > 0 && lobby->seats != NULL && from + count <= lobby->seat_count &&
        memchr(lobby->seats + from, SEAT_TAKEN, count) != NULL) {
        LIST_EACH (struct claim, other, &lobby->claims, in_lobby) {
            uint32_t other_from = (uint32_t)seat_of(other);
            if (seats_needed(other) > 0 && other_from < from + count &&
                from < other_from + seats_needed(other)) {
                return other;
            }
        }
    }
    const struct generation *running = job_running(job);
    if (running == NULL || !generation_is_running(running) || running->cause.preempted) {
        return NULL;
    }
    bool by_node = claim->terms.launcher && running->terms.launcher;
    for (uint32_t seat = from;
         seat < from + count && seat < (by_node ? running->claim_count : running->size); seat++) {
        const struct claim *holder =
            by_node ? running->claims[seat] : generation_claim(running, seat);
        bool holds = by_node ? holder->node_pin == claim->node_pin && !holder->finished
                             : generation_is_alive(running, seat);
        if (holds && claim_is_heard(holder)) {
            return holder;
        }
    }
    return NULL;
}

static void add_pinned(struct ranks *ranks, const struct claim *claim)
{
    if (claim->rank_pin != UNPINNED) {
        ranks_add(ranks, (uint32_t)claim->rank_pin);
    }
}

/* If the settings differ, either side may be wrong, so this refuses the waiting ones too. */
static bool agrees_with_lobby(struct job *job, const struct claim *claim, struct outcome **refusal)
{
    const struct claim *waiting = LIST_FRONT(&job->lobby.claims, struct claim, in_lobby);
    struct text why;
    if (waiting == NULL || claims_agree(waiting, claim, &why)) {
        return true;
    }
    struct ranks sides = {0};
    add_pinned(&sides, waiting);
    add_pinned(&sides, claim);
    *refusal = outcome_failure(WIRE__CODE__MISMATCH, &sides, "job %s cannot form: %s",
                               QUOTED(job->name), why.chars);
    ranks_free(&sides);
    history_note_failure(job, *refusal);
    lobby_turn_away(job, outcome_share(*refusal));
    return false;
}

/* Returns whether the job's latest generation is the run that a newcomer would belong to. */
static bool run_goes_on(const struct job *job, const struct claim *claim)
{
    /* A private store has only one run, even after its verdict. */
    bool is_private = job->core->config.only_job != NULL && job->generation != NULL;
    bool goes_on = job_running(job) != NULL
                       ? run_is_open(job)
                       : (run_is_open(job) || is_private) && job->generation->terms.launcher;
    return goes_on && admission_finds_run(job, claim);
}

/* ---- Evictions ---- */

void admission_bar(struct job *job, const struct claim *claim)
{
    if (claim->terms.launcher && claim->identity != NULL) {
        memmove(job->evicted + 1, job->evicted, sizeof job->evicted - sizeof *job->evicted);
        job->evicted[0] = claim->identity->process;
        job_touch(job);
    }
}

/* A launcher that was evicted while out of touch thinks that its lease ran out, and joins again. */
static bool was_evicted(const struct job *job, const struct claim *claim)
{
    bool found = false;
    for (size_t i = 0; i < LENGTH(job->evicted) && claim->identity != NULL; i++) {
        found = found || (job->evicted[i] != 0 && job->evicted[i] == claim->identity->process);
    }
    return found;
}

bool admission_allows(struct job *job, struct claim *claim, struct outcome **refusal)
{
    if (was_evicted(job, claim)) {
        return REFUSE(refusal, STALE,
                      "this launcher got evicted by an operator; it is out of job %s",
                      QUOTED(job->name));
    }
    bool goes_on = run_goes_on(job, claim);
    if (goes_on && claim->run != 0 && find_rival(job, claim) != NULL) {
        claim->node_pin = UNPINNED; /* It was replaced while it was away, so it is a spare now. */
    }
    bool fits = goes_on ? admission_fits_run(job, claim, refusal) : fits_lobby(job, claim, refusal);
    if (!fits || !agrees_with_lobby(job, claim, refusal)) {
        return false;
    }
    const struct claim *rival = find_rival(job, claim);
    return rival == NULL ||
           REFUSE(refusal, CONFLICT,
                  "%s %d of job %s is claimed twice, first from %s and now from %s; give each %s "
                  "its own, or give unrelated jobs different names",
                  claim->terms.launcher ? "node rank" : "rank", seat_of(claim), QUOTED(job->name),
                  ESCAPED(rival->host), ESCAPED(claim->host),
                  claim->terms.launcher ? "node" : "worker");
}
