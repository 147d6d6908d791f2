/* Reviews overdue nodes, and then waits for them, gives them up or fails the job. */
#include "server/core/members/absence.h"

#include "server/core/job.h"
#include "server/core/members/verdict.h"

enum {
    REVIEW_MS =
        /*
         * The review repeats while any node is overdue, because no event marks another node falling
         * silent.
         */
        500
};

/*
 * A count of the nodes that are heard and overdue. Spares include members that have joined again
 * for a restart.
 */
struct roll {
    uint32_t members_heard, spares_heard;
    uint32_t overdue;
    uint64_t latest_overdue_ms;
    uint32_t needed;             /* The overdue nodes that the job cannot do without. */
    const struct claim *longest; /* Of those, the one that has been overdue the longest. */
    bool has_witness;            /* Some witness has learnt, or will learn, that the job goes on. */
    bool has_successor;          /* Some spare may take the job over from all its members. */
};

static bool is_overdue(const struct claim *claim)
{
    return claim->overdue_ms != 0 && claim->session != NULL && session_is_silent(claim->session);
}

/* A node that has finished is needed only for a restart. */
static bool is_needed(const struct generation *generation, const struct claim *claim)
{
    return is_overdue(claim) && !(claim->finished && generation_is_running(generation));
}

/*
 * Returns whether a spare may take over from members that are all cut off. They stop only for a
 * spare that they know of. Whoever starts a new launcher accepts that risk, but a launcher that is
 * merely back from an outage must not.
 */
static bool may_succeed(const struct absence *absence, const struct claim *spare)
{
    bool may = spare->run == 0;
    for (size_t i = 0; i < LENGTH(absence->known_spares); i++) {
        may = may || absence->known_spares[i] == claim_process(spare);
    }
    return may;
}

/*
 * Notes the spares that this member must know of: those that have waited a whole lease. A member
 * can go on sending for a while after it has stopped receiving, but not for that long.
 */
static void note_known_spares(const struct session *member)
{
    struct job *job = member->job;
    uint64_t known[MOST_SPARE_WITNESSES] = {0};
    size_t count = 0;
    LIST_EACH (struct claim, spare, &job->lobby.claims, in_lobby) {
        if (count == LENGTH(known) ||
            job->core->now_ms < spare->call->since_ms + member->lease_ms) {
            break;
        }
        known[count++] = claim_process(spare);
    }
    if (memcmp(known, job->absence.known_spares, sizeof known) != 0 && !job->core->ledger.frozen) {
        memcpy(job->absence.known_spares, known, sizeof known);
        job_touch(job);
    }
}

static struct roll call_roll(const struct job *job)
{
    const struct generation *generation = job->generation;
    struct roll roll = {0};
    for (uint32_t i = 0; i < generation->claim_count; i++) {
        const struct claim *claim = generation->claims[i];
        /*
         * A witness that has left no longer answers, which stops the nodes that ask it. With
         * keep_survivors they are told to do without it.
         */
        bool has_left =
            claim->session == NULL && !claim->given_up && !generation->terms.keep_survivors;
        roll.has_witness =
            roll.has_witness || (claim->is_witness && (claim_is_heard(claim) || has_left));
        roll.members_heard += claim_is_heard(claim) ? 1 : 0;
        roll.overdue += is_overdue(claim) ? 1 : 0;
        roll.latest_overdue_ms = MAX(roll.latest_overdue_ms, claim->overdue_ms);
        if (is_needed(generation, claim) &&
            (roll.needed++ == 0 || claim->overdue_ms < roll.longest->overdue_ms)) {
            roll.longest = claim;
        }
    }
    LIST_EACH (struct claim, claim, &job->lobby.claims, in_lobby) {
        if (claim_is_heard(claim) && !job->lobby.is_next_run) {
            roll.spares_heard++;
            roll.has_successor = roll.has_successor || may_succeed(&job->absence, claim);
        }
    }
    return roll;
}

/* ---- The rule ---- */

static bool wants_haste(const struct roll *roll)
{
    return roll->longest->session->lease_ms < DEFAULT_LEASE_MS;
}

static bool may_restart(const struct job *job)
{
    const struct generation *generation = job->generation;
    return !generation_is_running(generation) || generation->cause.preempted ||
           job->restarts < generation->terms.max_restarts;
}

static bool giving_up_helps(const struct job *job, const struct roll *roll)
{
    const struct terms *terms = &job->generation->terms;
    if (wants_haste(roll) || !generation_is_running(job->generation)) {
        return roll->members_heard + roll->spares_heard > 0;
    }
    return terms->keep_survivors
               ? roll->members_heard > 0
               : may_restart(job) && roll->members_heard + roll->spares_heard >= terms->min_nodes;
}

static bool only_spares_are_left(const struct job *job, const struct roll *roll)
{
    const struct generation *generation = job->generation;
    return roll->overdue + generation->given_up == generation->claim_count &&
           (wants_haste(roll) || roll->spares_heard >= generation->terms.min_nodes);
}

/*
 * Returns whether the overdue nodes' workers are sure to have stopped before others take their
 * ranks.
 */
static bool giving_up_is_safe(const struct job *job, const struct roll *roll)
{
    const struct generation *generation = job->generation;
    const struct root_cause *cause = &generation->cause;
    bool ends_job = !generation->terms.keep_survivors && !may_restart(job);
    bool was_stopping = roll->needed == 1 && cause->preempted && !roll->longest->is_witness &&
                        ranks_index(&cause->ranks, roll->longest->first) >= 0;
    bool members_have_quit =
        job->core->now_ms >= roll->latest_overdue_ms + generation->terms.join_timeout_ms;
    bool spares_take_over = only_spares_are_left(job, roll) &&
                            (wants_haste(roll) || roll->has_successor || members_have_quit);
    return roll->has_witness || ends_job || was_stopping || spares_take_over;
}

static bool next_run_is_ready(const struct job *job)
{
    const struct claim *first = LIST_FRONT(&job->lobby.claims, struct claim, in_lobby);
    return job->lobby.is_next_run &&
           (first->terms.launcher ? job->lobby.claim_count >= first->terms.min_nodes
                                  : job->lobby.rank_count >= first->terms.world_size);
}

/* ---- Acting on it ---- */

static struct phrase phrase_silence(const struct claim *claim)
{
    const struct session *session = claim->session;
    uint64_t overdue_ms = session->core->now_ms - claim->overdue_ms;
    const char *how = session->peer != NULL ? "stayed silent" : "stayed disconnected";
    return overdue_ms < REVIEW_MS
               ? phrase_of("%s for the whole lease of %s", how, DURATION(session->lease_ms))
               : phrase_of("%s for %s", how, DURATION(session->lease_ms + overdue_ms));
}

static void give_up(struct generation *generation, struct claim *claim)
{
    struct phrase cause = phrase_silence(claim);
    claim->given_up = true;
    generation->given_up++;
    if (!claim->finished) {
        Wire__Leave leave = WIRE__LEAVE__INIT;
        leave.kind = WIRE__LEAVE__KIND__FAILED;
        leave.all = true;
        leave.cause = cause.chars;
        leave.age_ms = generation->job->core->now_ms - claim->overdue_ms + claim->session->lease_ms;
        generation_leave(claim, &(struct ranks){0}, &leave);
    }
    session_end(claim->session, cause.chars);
}

/*
 * Gives up `count` overdue nodes. It stops at the last of them, whose end may form the next
 * generation and free this one.
 */
static void give_up_needed(struct generation *generation, uint32_t count)
{
    bool spare_finished = generation_is_running(generation);
    for (uint32_t i = 0; count > 0; i++) {
        struct claim *claim = generation->claims[i];
        if (is_overdue(claim) && !(spare_finished && claim->finished)) {
            count--;
            give_up(generation, claim);
        }
    }
}

static struct phrase phrase_needed(const struct roll *roll)
{
    const struct claim *claim = roll->longest;
    uint32_t others = roll->needed - 1;
    return phrase_of("%s (%s)%s", RANKS(CLAIM_RANKS(claim)), ESCAPED(claim->host),
                     others > 0 ? PHRASE(" and %u more node%s", others, PLURAL(others)) : "");
}

static void time_out(struct job *job, const struct roll *roll)
{
    struct generation *generation = job->generation;
    if (generation->terms.keep_survivors && roll->members_heard > 0) {
        give_up_needed(generation, roll->needed);
        return;
    }
    struct text cause = {0};
    text_add(&cause, "%s %s, which is past the job's join_timeout", phrase_needed(roll).chars,
             phrase_silence(roll->longest).chars);
    verdict_on_timeout(generation, cause.chars, CLAIM_RANKS(roll->longest));
}

static void report(struct job *job, const struct roll *roll)
{
    struct absence *absence = &job->absence;
    bool paused = roll->needed > 0 && roll->members_heard + roll->spares_heard == 0;
    if (roll->needed == absence->awaited && paused == absence->paused) {
        return;
    }
    absence->awaited = roll->needed;
    absence->paused = paused;
    free(absence->report);
    absence->report = NULL;
    if (roll->needed > 0) {
        struct text text = {0};
        text_add(&text, "%s %s; the job %s for up to %s", phrase_needed(roll).chars,
                 phrase_silence(roll->longest).chars,
                 paused ? "is paused, as none of its launchers is heard," : "waits for that",
                 DURATION(job->generation->terms.join_timeout_ms));
        absence->report = strdup(text.chars);
        history_report(job, EVENT_DISCONNECTED, true, roll->longest->host, text.chars);
    }
    if (job_running(job) != NULL && generation_is_running(job->generation)) {
        verdict_schedule_notice(job->generation);
    }
}

static void forget_overdue(struct generation *generation)
{
    for (uint32_t i = 0; i < generation->claim_count; i++) {
        generation->claims[i]->overdue_ms = 0;
    }
}

static void on_review(struct timer *timer)
{
    struct job *job = OWNER(timer, struct job, absence.review);
    struct generation *generation = job_running(job);
    uint64_t now_ms = job->core->now_ms;
    if (generation != NULL && hold_left_ms(job) > 0) {
        forget_overdue(generation); /* Every lease starts over after a hold. */
    }
    struct roll roll = generation != NULL ? call_roll(job) : (struct roll){0};
    if (roll.overdue > 0) {
        timer_set(&job->core->timers, timer, now_ms + REVIEW_MS);
    }
    if (roll.needed == 0) {
        report(job, &roll);
        return;
    }
    uint32_t lease_ms = roll.longest->session->lease_ms;
    bool had_a_chance = now_ms >= job->absence.resumed_ms + lease_ms;
    bool helps = giving_up_helps(job, &roll);
    if (!verdict_is_open(generation) || (had_a_chance && helps && giving_up_is_safe(job, &roll))) {
        give_up_needed(generation, roll.needed);
        absence_reconsider(job);
    } else if (roll.overdue == generation->present && next_run_is_ready(job)) {
        generation_fence(generation, "a new run of the job has taken over, as none of this one's "
                                     "launchers was heard");
        lobby_review(job);
    } else if (now_ms + lease_ms >= roll.longest->overdue_ms + generation->terms.join_timeout_ms &&
               !(helps && only_spares_are_left(job, &roll))) {
        time_out(job, &roll);
    } else {
        report(job, &roll);
    }
}

/* ---- Events ---- */

void absence_init(struct absence *absence)
{
    *absence = (struct absence){.review = {.fire = on_review}};
}

void absence_free(struct job *job)
{
    timer_cancel(&job->core->timers, &job->absence.review);
    free(job->absence.report);
}

static void review_now(struct job *job)
{
    timer_set(&job->core->timers, &job->absence.review, job->core->now_ms);
}

void absence_reconsider(struct job *job)
{
    if (timer_is_set(&job->absence.review)) {
        review_now(job);
    }
}

bool absence_excuses(struct session *session)
{
    struct claim *claim = session->claim;
    if (!session_is_member(session) || session->job->generation->terms.join_timeout_ms == 0 ||
        !verdict_is_open(session->job->generation)) {
        return false;
    }
    if (claim->overdue_ms == 0) {
        claim->overdue_ms = session->core->now_ms;
    }
    review_now(session->job);
    return true;
}

void absence_on_heard(struct session *session)
{
    struct claim *claim = session->claim;
    if (claim == NULL || !claim->terms.launcher ||
        (claim->state == CLAIM_WAITING && session->job->lobby.is_next_run)) {
        return;
    }
    struct absence *absence = &session->job->absence;
    uint64_t now_ms = session->core->now_ms;
    if (now_ms - absence->heard_ms > session->lease_ms / 2) {
        absence->resumed_ms = now_ms;
    }
    absence->heard_ms = now_ms;
    claim->overdue_ms = 0;
    if (claim->state == CLAIM_MEMBER) {
        note_known_spares(session);
    }
}
