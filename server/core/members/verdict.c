/* Turns losses, growth, aborts and timeouts into a root cause and a verdict. */
#include "server/core/members/verdict.h"

#include <assert.h>

#include "server/core/job.h"
#include "server/core/members/witnesses.h"

#define RUNNING WIRE__NOTICE__VERDICT__RUNNING
#define RESTART WIRE__NOTICE__VERDICT__RESTART
#define FAILED WIRE__NOTICE__VERDICT__FAILED
#define SUCCEEDED WIRE__NOTICE__VERDICT__SUCCEEDED
#define FENCED WIRE__NOTICE__VERDICT__FENCED

enum {
    LONGEST_DETAIL = 64 * 1024
};

bool verdict_is_open(const struct generation *generation)
{
    return generation_is_running(generation) || generation->verdict == RESTART;
}

bool verdict_allows_growth(const struct generation *generation)
{
    return generation_is_running(generation) && generation->settings.launcher &&
           !generation->settings.keep_survivors &&
           generation->node_count < generation->settings.max_nodes && generation->finished == 0;
}

void root_cause_free(struct root_cause *cause)
{
    free(cause->text);
    ranks_free(&cause->ranks);
    blob_drop(cause->detail);
    *cause = (struct root_cause){0};
}

/* Without memory the cause loses parts, but the verdict stands. */
static void set_cause(struct generation *generation, const char *text, const struct ranks *ranks)
{
    generation_touch(generation);
    root_cause_free(&generation->cause);
    generation->cause.text = strdup(text);
    RANKS_EACH (each, ranks) {
        ranks_add(&generation->cause.ranks, each.rank);
    }
}

void verdict_schedule_notice(struct generation *generation)
{
    generation->notice_due = true;
    generation_schedule_sweep(generation);
}

static void list_gone_nodes(const struct generation *generation, struct ranks *nodes)
{
    for (uint32_t i = 0; i < generation->participant_count && generation->settings.keep_survivors;
         i++) {
        if (generation->participants[i]->session == NULL) {
            ranks_add(nodes, generation->participants[i]->node);
        }
    }
}

struct outcome *verdict_notice(const struct generation *generation, Wire__Error *error)
{
    const struct root_cause *cause = &generation->cause;
    struct ranks lost = {0};
    for (uint32_t rank = 0; rank < generation->size && lost.count < generation->lost; rank++) {
        if (generation->members[rank].state == MEMBER_LOST) {
            ranks_add(&lost, rank);
        }
    }
    Wire__Ranks lost_ranks = wire_ranks(&lost);
    Wire__Ranks culprits = wire_ranks(&cause->ranks);
    Wire__Notice notice = WIRE__NOTICE__INIT;
    notice.generation = generation->id;
    notice.verdict = generation->verdict;
    notice.lost = &lost_ranks;
    notice.cause = wire_string(cause->text);
    notice.culprits = &culprits;
    notice.exit_code = cause->exit_code;
    notice.detail = cause->detail != NULL ? wire_bytes(cause->detail->data, cause->detail->size)
                                          : wire_bytes(NULL, 0);
    notice.aborted = generation->aborted != NULL;
    notice.restarts = generation->job->restarts;

    struct ranks gone = {0};
    list_gone_nodes(generation, &gone);
    Wire__Ranks gone_nodes = wire_ranks(&gone);
    struct witness_list spares = {0};
    witnesses_among_spares(generation->job, &spares);
    struct phrase recovery = phrase_recovery(generation);
    notice.recovery = recovery.chars;
    notice.swap = wire_string(generation->swap_news.chars);
    if (generation->run != 0) {
        notice.run = generation->run;
        notice.number = generation->number;
        notice.awaited = wire_string(generation->job->liveness.report);
        notice.gone_nodes = &gone_nodes;
        notice.n_witnesses = spares.count;
        notice.witnesses = spares.pointers;
    }
    struct outcome *outcome = OUTCOME(.notice = &notice, .error = error);
    ranks_free(&gone);
    ranks_free(&lost);
    return outcome;
}

void verdict_announce(struct generation *generation)
{
    const struct rendezvous *rendezvous = &generation->job->rendezvous;
    struct outcome *news = verdict_notice(generation, NULL);
    for (uint32_t i = 0; i < generation->participant_count && news != NULL; i++) {
        if (generation->participants[i]->session != NULL) {
            session_notify(generation->participants[i]->session, news);
        }
    }
    LIST_EACH (struct participant, spare, &rendezvous->wait_list, in_wait_list) {
        if (news != NULL && generation->run != 0 && !rendezvous->is_next_run) {
            session_notify(spare->session, news);
        }
    }
    outcome_drop(news);
}

/* Also keeps `job->restarting`, which implies the verdict RESTART. */
static void set_verdict(struct generation *generation, Wire__Notice__Verdict next)
{
    /* A newer attempt fences a generation that still has members, whatever its verdict. */
    static const bool ALLOWED[FENCED + 1][FENCED + 1] = {
        [RUNNING] = {[RESTART] = true, [FAILED] = true, [SUCCEEDED] = true, [FENCED] = true},
        [RESTART] = {[FAILED] = true, [FENCED] = true},
        [FAILED] = {[FENCED] = true},
        [SUCCEEDED] = {[FENCED] = true},
        [FENCED] = {[FENCED] = true},
    };
    struct job *job = generation->job;
    assert(generation == job->generation && ALLOWED[generation->verdict][next]);
    generation->verdict = next;
    job->restarting = next == RESTART;
    generation_touch(generation);
    job_touch(job);
}

static void decide(struct generation *generation, Wire__Notice__Verdict verdict)
{
    static const struct {
        const char *words;
        enum event_kind event;
    } VERDICTS[] = {[RESTART] = {"restarts", EVENT_RESTART},
                    [FAILED] = {"failed", EVENT_FAILED},
                    [SUCCEEDED] = {"succeeded", EVENT_SUCCEEDED},
                    [FENCED] = {"is fenced", EVENT_FENCED}};
    struct job *job = generation->job;
    const char *cause = verdict != SUCCEEDED ? generation->cause.text : NULL;
    struct text text = {0};
    text_add(&text, "generation %u %s%s%s", generation->number, VERDICTS[verdict].words,
             cause != NULL ? ": " : "", cause != NULL ? cause : "");
    core_report(job->core, verdict == FAILED, "job %s %s", QUOTED(job->name), text.chars);
    history_note(job, VERDICTS[verdict].event, NULL, "%s", text.chars);
    generation->timings.ended_ms = job->core->now_ms;
    if (verdict != RESTART) {
        hold_lapse(job);
    }
    set_verdict(generation, verdict);
    verdict_schedule_notice(generation);
    if (generation->settings.launcher && verdict != RESTART && !job->rendezvous.is_next_run) {
        run_answer_wait_list(job);
    }
    liveness_schedule_review(job);
}

/* Restarts the job. A preemption uses up no restart, and counts against no node. */
static void decide_restart(struct generation *generation)
{
    bool has_failed = !generation->cause.preempted;
    generation->job->restarts += has_failed ? 1 : 0;
    decide(generation, RESTART);
    if (has_failed) {
        suspects_on_failure(generation);
    }
}

static void decide_on_loss(struct generation *generation)
{
    bool preempted = generation->cause.preempted;
    const struct rendezvous_settings *settings = &generation->settings;
    struct job *job = generation->job;
    bool replaceable = settings->min_nodes < settings->max_nodes || settings->max_restarts > 0 ||
                       (job->rendezvous.wait_count > 0 && !job->rendezvous.is_next_run);
    if (!generation->cause.no_restart &&
        (preempted ? replaceable : job->restarts < settings->max_restarts)) {
        decide_restart(generation);
    } else {
        decide(generation, FAILED);
    }
}

static bool ends_with_a_loss(const struct generation *generation)
{
    return generation->settings.launcher && !generation->settings.keep_survivors;
}

/* Adds a phrase such as "ranks 2-5 (node1 and others) ". */
static void add_holders(const struct generation *generation, const struct ranks *ranks,
                        struct text *text)
{
    const struct participant *first = generation_participant(generation, ranks_at(ranks, 0));
    bool one_host =
        generation_participant(generation, ranks_at(ranks, ranks->count - 1))->node == first->node;
    text_add(text, "%s (%s%s) ", RANKS(ranks), ESCAPED(first->host), one_host ? "" : " and others");
}

/*
 * Lists the ranks of the silent nodes that a worker's failure probably follows from. Unless its
 * error is about a peer, a short silence may be chance.
 */
static void list_silent_ranks(const struct generation *generation, const Wire__Leave *leave,
                              struct ranks *ranks)
{
    bool of_worker = leave->kind == WIRE__LEAVE__KIND__FAILED && leave->exit_code != 0;
    if (!of_worker || !ends_with_a_loss(generation)) {
        return;
    }
    for (uint32_t i = 0; i < generation->participant_count; i++) {
        const struct participant *member = generation->participants[i];
        if (!member->finished && liveness_misses(member, !leave->blames_peer)) {
            ranks_add_range(ranks, member->first, member->count);
        }
    }
}

static void blame(struct generation *generation, const struct ranks *ranks,
                  const Wire__Leave *leave)
{
    struct ranks culprits = {0};
    struct ranks silent = {0};
    if (ranks_read_subset(leave->culprits, generation->size, &culprits) && culprits.count > 0) {
        ranks = &culprits;
    } else {
        list_silent_ranks(generation, leave, &silent);
    }
    struct text text = {0};
    if (silent.count > 0) {
        add_holders(generation, &silent, &text);
        text_add(&text, "went silent, and then ");
    }
    add_holders(generation, ranks, &text);
    text_add_printable(&text, leave->cause[0] != '\0' ? leave->cause : "failed");
    core_report(generation->job->core, true, "job %s: %s", QUOTED(generation->job->name),
                text.chars);
    ranks = silent.count > 0 ? &silent : ranks;
    const struct participant *culprit = generation_participant(generation, ranks_at(ranks, 0));
    set_cause(generation, text.chars, ranks);
    recovery_on_cause(generation, culprit,
                      silent.count > 0 ? session_silent_ms(culprit->session) : leave->age_ms);
    ranks_free(&silent);
    struct root_cause *cause = &generation->cause;
    cause->exit_code = leave->exit_code;
    cause->preempted = leave->kind == WIRE__LEAVE__KIND__PREEMPTED;
    cause->no_restart = leave->no_restart;
    cause->blames_peer = leave->blames_peer;
    size_t size = MIN(leave->detail.len, LONGEST_DETAIL);
    cause->detail =
        size > 0 ? blob_copy(leave->detail.data + leave->detail.len - size, size) : NULL;
}

void verdict_on_loss(struct generation *generation, const struct ranks *ranks,
                     const Wire__Leave *leave)
{
    if (!generation_is_running(generation)) {
        return;
    }
    verdict_schedule_notice(generation);
    if (generation->cause.text == NULL) {
        blame(generation, ranks, leave);
    }
    if (ends_with_a_loss(generation)) {
        decide_on_loss(generation);
    } else if (leave->no_restart && leave->kind == WIRE__LEAVE__KIND__FAILED) {
        decide(generation, FAILED);
    }
}

void verdict_on_preemption(struct generation *generation, const struct participant *participant,
                           const Wire__Leave *leave)
{
    if (generation_is_running(generation) && ends_with_a_loss(generation) &&
        (generation->cause.text == NULL || leave->no_restart)) {
        blame(generation, PARTICIPANT_RANKS(participant), leave);
    }
}

void verdict_on_growth(struct generation *generation, const struct participant *newcomer,
                       uint32_t newcomers)
{
    const char *others = newcomers > 1 ? " and others" : "";
    set_cause(generation, PHRASE("%s%s joined the job", ESCAPED(newcomer->host), others),
              &(struct ranks){0});
    recovery_on_cause(generation, newcomer, 0);
    decide(generation, RESTART);
}

void verdict_on_finish(struct generation *generation)
{
    if (generation_is_running(generation)) {
        /* Where survivors were meant to carry on, that some of them finished is success. */
        bool survived = generation->settings.keep_survivors && generation->lost < generation->size;
        decide(generation, generation->lost == 0 || survived ? SUCCEEDED : FAILED);
    }
}

void verdict_on_abort(struct generation *generation, int32_t rank, const char *message)
{
    struct ranks ranks = {0};
    struct text text = {0};
    if (rank >= 0) {
        ranks_add(&ranks, (uint32_t)rank);
        text_add(&text, "rank %d (%s) aborted the job: ", rank,
                 ESCAPED(generation_participant(generation, (uint32_t)rank)->host));
    } else {
        text_add(&text, "the job was aborted: ");
    }
    text_add_printable(&text, message);
    struct outcome *aborted = outcome_failure(WIRE__CODE__ABORTED, &ranks, "%s", text.chars);
    generation->aborted =
        aborted != NULL ? aborted : outcome_share(generation->job->core->no_memory);
    generation_touch(generation);
    verdict_schedule_notice(generation);
    if (verdict_is_open(generation)) {
        set_cause(generation, text.chars, &ranks);
        decide(generation, FAILED);
    }
    ranks_free(&ranks);
}

void verdict_on_timeout(struct generation *generation, const char *cause, const struct ranks *ranks)
{
    set_cause(generation, cause, ranks);
    decide(generation, FAILED);
}

void verdict_on_fence(struct generation *generation, const char *cause)
{
    set_cause(generation, cause, &(struct ranks){0});
    decide(generation, FENCED);
}
