/* Reviews overdue nodes, and then waits for them, gives them up or fails the job. */
#include "server/core/members/liveness.h"

#include "server/core/job.h"
#include "server/core/members/verdict.h"

enum {
    /* The review repeats while any node is overdue, as no event marks a node falling silent. */
    REVIEW_MS = 500
};

/*
 * A count of the nodes that are heard and overdue. Spares include members that have joined again
 * for a restart.
 */
struct node_counts {
    uint32_t members_heard, spares_heard;
    uint32_t overdue;
    uint64_t latest_overdue_ms;
    uint32_t needed;                   /* The overdue nodes that the job cannot do without. */
    const struct participant *longest; /* Of those, the one that has been overdue the longest. */
    bool has_witness;   /* Some witness has learnt, or will learn, that the job goes on. */
    bool has_successor; /* Some spare may take the job over from all its members. */
};

static bool is_overdue(const struct participant *participant)
{
    return participant->overdue_ms != 0 && participant->session != NULL &&
           session_is_silent(participant->session);
}

/* A node that has finished is needed only for a restart. */
static bool is_needed(const struct generation *generation, const struct participant *participant)
{
    return is_overdue(participant) && !(participant->finished && generation_is_running(generation));
}

/*
 * Returns whether a spare may take over from members that are all cut off. They stop only for a
 * spare that they know of. Whoever starts a new launcher accepts that risk, but a launcher that is
 * merely back from an outage must not.
 */
static bool may_succeed(const struct liveness *liveness, const struct participant *spare)
{
    bool may = spare->run == 0;
    for (size_t i = 0; i < LENGTH(liveness->known_spares); i++) {
        may = may || liveness->known_spares[i] == participant_process(spare);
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
    LIST_EACH (struct participant, spare, &job->rendezvous.wait_list, in_wait_list) {
        if (count == LENGTH(known) ||
            job->core->now_ms < spare->call->since_ms + member->lease_ms) {
            break;
        }
        known[count++] = participant_process(spare);
    }
    if (memcmp(known, job->liveness.known_spares, sizeof known) != 0 &&
        !job->core->writeback.frozen) {
        memcpy(job->liveness.known_spares, known, sizeof known);
        job_touch(job);
    }
}

static struct node_counts count_nodes(const struct job *job)
{
    const struct generation *generation = job->generation;
    struct node_counts counts = {0};
    for (uint32_t i = 0; i < generation->participant_count; i++) {
        const struct participant *participant = generation->participants[i];
        /*
         * A witness that has left no longer answers, which stops the nodes that ask it. With
         * keep_survivors they are told to do without it.
         */
        bool has_left = participant->session == NULL && !participant->given_up &&
                        !generation->settings.keep_survivors;
        counts.has_witness |=
            participant->is_witness && (participant_is_heard(participant) || has_left);
        counts.members_heard += participant_is_heard(participant) ? 1 : 0;
        counts.overdue += is_overdue(participant) ? 1 : 0;
        counts.latest_overdue_ms = MAX(counts.latest_overdue_ms, participant->overdue_ms);
        if (is_needed(generation, participant) &&
            (counts.needed++ == 0 || participant->overdue_ms < counts.longest->overdue_ms)) {
            counts.longest = participant;
        }
    }
    LIST_EACH (struct participant, participant, &job->rendezvous.wait_list, in_wait_list) {
        if (participant_is_heard(participant) && !job->rendezvous.is_next_run) {
            counts.spares_heard++;
            counts.has_successor = counts.has_successor || may_succeed(&job->liveness, participant);
        }
    }
    return counts;
}

/* ---- The rule ---- */

static bool has_short_lease(const struct node_counts *counts)
{
    return counts->longest->session->lease_ms < DEFAULT_LEASE_MS;
}

/* Returns whether the client has had a whole lease to come back since the latest outage. */
static bool has_had_a_chance(const struct session *session)
{
    return session->core->now_ms >= session->job->liveness.resumed_ms + session->lease_ms;
}

bool liveness_misses(const struct participant *participant, bool overdue)
{
    const struct session *session = participant->session;
    return session != NULL && (overdue ? is_overdue(participant) : session_is_silent(session)) &&
           (session->heard_ms > session->job->liveness.resumed_ms || has_had_a_chance(session));
}

static bool may_restart(const struct job *job)
{
    const struct generation *generation = job->generation;
    return !generation_is_running(generation) || generation->cause.preempted ||
           job->restarts < generation->settings.max_restarts;
}

static bool giving_up_helps(const struct job *job, const struct node_counts *counts)
{
    const struct rendezvous_settings *settings = &job->generation->settings;
    if (has_short_lease(counts) || !generation_is_running(job->generation)) {
        return counts->members_heard + counts->spares_heard > 0;
    }
    return settings->keep_survivors
               ? counts->members_heard > 0
               : may_restart(job) &&
                     counts->members_heard + counts->spares_heard >= settings->min_nodes;
}

static bool only_spares_are_left(const struct job *job, const struct node_counts *counts)
{
    const struct generation *generation = job->generation;
    return counts->overdue + generation->given_up == generation->participant_count &&
           (has_short_lease(counts) || counts->spares_heard >= generation->settings.min_nodes);
}

/*
 * Returns whether the overdue nodes' workers are sure to have stopped before others take their
 * ranks.
 */
static bool giving_up_is_safe(const struct job *job, const struct node_counts *counts)
{
    const struct generation *generation = job->generation;
    const struct root_cause *cause = &generation->cause;
    bool ends_job = !generation->settings.keep_survivors && !may_restart(job);
    bool was_stopping = counts->needed == 1 && cause->preempted && !counts->longest->is_witness &&
                        ranks_index(&cause->ranks, counts->longest->first) >= 0;
    bool members_have_quit =
        job->core->now_ms >= counts->latest_overdue_ms + generation->settings.join_timeout_ms;
    bool spares_take_over = only_spares_are_left(job, counts) &&
                            (has_short_lease(counts) || counts->has_successor || members_have_quit);
    return counts->has_witness || ends_job || was_stopping || spares_take_over;
}

/*
 * The next run waits a lease itself, since it may only have been the first to reach the store after
 * an outage.
 */
static bool next_run_is_ready(const struct job *job, uint32_t lease_ms)
{
    const struct participant *first = rendezvous_first(&job->rendezvous);
    return job->rendezvous.is_next_run &&
           job->core->now_ms >= job->rendezvous.since_ms + lease_ms &&
           (first->settings.launcher ? job->rendezvous.wait_count >= first->settings.min_nodes
                                     : job->rendezvous.rank_count >= first->settings.world_size);
}

/* ---- Acting on it ---- */

static struct phrase phrase_silence(const struct participant *participant)
{
    const struct session *session = participant->session;
    uint64_t overdue_ms = session->core->now_ms - participant->overdue_ms;
    const char *how = session->peer != NULL ? "stayed silent" : "stayed disconnected";
    return overdue_ms < REVIEW_MS
               ? phrase_of("%s for the whole lease of %s", how, DURATION(session->lease_ms))
               : phrase_of("%s for %s", how, DURATION(session->lease_ms + overdue_ms));
}

static void give_up(struct generation *generation, struct participant *participant)
{
    struct phrase cause = phrase_silence(participant);
    participant->given_up = true;
    generation->given_up++;
    if (!participant->finished) {
        Wire__Leave leave = WIRE__LEAVE__INIT;
        leave.kind = WIRE__LEAVE__KIND__FAILED;
        leave.all = true;
        leave.cause = cause.chars;
        leave.age_ms = generation->job->core->now_ms - participant->overdue_ms +
                       participant->session->lease_ms;
        generation_leave(participant, &(struct ranks){0}, &leave);
    }
    session_end(participant->session, cause.chars);
}

/*
 * Gives up `count` overdue nodes. It stops at the last of them, whose end may form the next
 * generation and free this one.
 */
static void give_up_needed(struct generation *generation, uint32_t count)
{
    bool spare_finished = generation_is_running(generation);
    for (uint32_t i = 0; count > 0; i++) {
        struct participant *participant = generation->participants[i];
        if (is_overdue(participant) && !(spare_finished && participant->finished)) {
            count--;
            give_up(generation, participant);
        }
    }
}

static struct phrase phrase_needed(const struct node_counts *counts)
{
    const struct participant *participant = counts->longest;
    uint32_t others = counts->needed - 1;
    return phrase_of("%s (%s)%s", RANKS(PARTICIPANT_RANKS(participant)), ESCAPED(participant->host),
                     others > 0 ? PHRASE(" and %u more node%s", others, PLURAL(others)) : "");
}

static void time_out(struct job *job, const struct node_counts *counts)
{
    struct generation *generation = job->generation;
    if (generation->settings.keep_survivors && counts->members_heard > 0) {
        give_up_needed(generation, counts->needed);
        return;
    }
    struct text cause = {0};
    text_add(&cause, "%s %s, which is past the job's join_timeout", phrase_needed(counts).chars,
             phrase_silence(counts->longest).chars);
    verdict_on_timeout(generation, cause.chars, PARTICIPANT_RANKS(counts->longest));
}

static void report(struct job *job, const struct node_counts *counts)
{
    struct liveness *liveness = &job->liveness;
    bool paused = counts->needed > 0 && counts->members_heard + counts->spares_heard == 0;
    if (counts->needed == liveness->awaited && paused == liveness->paused) {
        return;
    }
    liveness->awaited = counts->needed;
    liveness->paused = paused;
    free(liveness->report);
    liveness->report = NULL;
    if (counts->needed > 0) {
        struct text text = {0};
        text_add(&text, "%s %s; the job %s for up to %s", phrase_needed(counts).chars,
                 phrase_silence(counts->longest).chars,
                 paused ? "is paused, as none of its launchers is heard," : "waits for that",
                 DURATION(job->generation->settings.join_timeout_ms));
        liveness->report = strdup(text.chars);
        history_report(job, EVENT_DISCONNECTED, true, counts->longest->host, text.chars);
    }
    if (job_running(job) != NULL && generation_is_running(job->generation)) {
        verdict_schedule_notice(job->generation);
    }
}

static void forget_overdue(struct generation *generation)
{
    for (uint32_t i = 0; i < generation->participant_count; i++) {
        generation->participants[i]->overdue_ms = 0;
    }
}

static void on_review(struct timer *timer)
{
    struct job *job = OWNER(timer, struct job, liveness.review);
    struct generation *generation = job_running(job);
    uint64_t now_ms = job->core->now_ms;
    if (generation != NULL && hold_left_ms(job) > 0) {
        forget_overdue(generation); /* Every lease starts over after a hold. */
    }
    struct node_counts counts = generation != NULL ? count_nodes(job) : (struct node_counts){0};
    if (counts.overdue > 0) {
        timer_set(&job->core->timers, timer, now_ms + REVIEW_MS);
    }
    if (counts.needed == 0) {
        job->liveness.was_lenient = false;
        report(job, &counts);
        return;
    }
    uint32_t lease_ms = counts.longest->session->lease_ms;
    bool had_a_chance = has_had_a_chance(counts.longest->session);
    bool helps = giving_up_helps(job, &counts);
    if (!verdict_is_open(generation) ||
        (had_a_chance && helps && giving_up_is_safe(job, &counts))) {
        give_up_needed(generation, counts.needed);
        liveness_schedule_review(job);
    } else if (counts.overdue == generation->present && next_run_is_ready(job, lease_ms)) {
        generation_fence(generation, "a new run of the job has taken over, as none of this one's "
                                     "launchers was heard");
        rendezvous_review(job);
    } else if (now_ms + lease_ms >=
                   counts.longest->overdue_ms + generation->settings.join_timeout_ms &&
               !(helps && (!had_a_chance || only_spares_are_left(job, &counts)))) {
        time_out(job, &counts);
    } else {
        report(job, &counts);
    }
}

/* ---- Events ---- */

void liveness_init(struct liveness *liveness, uint64_t now_ms)
{
    *liveness = (struct liveness){.resumed_ms = now_ms, .review = {.fire = on_review}};
}

void liveness_free(struct job *job)
{
    timer_cancel(&job->core->timers, &job->liveness.review);
    free(job->liveness.report);
}

void liveness_schedule_review(struct job *job)
{
    if (timer_is_set(&job->liveness.review)) {
        core_set_timer(job->core, &job->liveness.review, 0);
    }
}

bool liveness_extends_lease(struct session *session)
{
    struct participant *participant = session->participant;
    if (!session_is_member(session) || session->job->generation->settings.join_timeout_ms == 0 ||
        !verdict_is_open(session->job->generation)) {
        return false;
    }
    if (participant->overdue_ms == 0) {
        participant->overdue_ms = session->core->now_ms;
    }
    core_set_timer(session->core, &session->job->liveness.review, 0);
    return true;
}

/*
 * The others may have shared this one's outage, even if some launcher was heard throughout, as a
 * private store's own is. That excuses overdue nodes only once, or flapping ones would keep a dead
 * one for ever.
 */
void liveness_on_return(struct session *session)
{
    struct liveness *liveness = &session->job->liveness;
    if (!liveness->was_lenient && session->lease_ms >= DEFAULT_LEASE_MS) {
        liveness->resumed_ms = session->core->now_ms;
        liveness->was_lenient = liveness->awaited > 0;
    }
}

void liveness_on_heard(struct session *session)
{
    struct participant *participant = session->participant;
    if (participant == NULL || !participant->settings.launcher ||
        (participant->state == PARTICIPANT_WAITING && session->job->rendezvous.is_next_run)) {
        return;
    }
    struct liveness *liveness = &session->job->liveness;
    uint64_t now_ms = session->core->now_ms;
    if (now_ms - liveness->heard_ms > session->lease_ms / 2) {
        liveness->resumed_ms = now_ms;
    } else if (session_is_silent(session)) {
        liveness_on_return(session);
    }
    liveness->heard_ms = now_ms;
    participant->overdue_ms = 0;
    if (participant->state == PARTICIPANT_MEMBER) {
        note_known_spares(session);
    }
}
