/* Counts failures by node, and swaps suspect nodes for spares. */
#include "server/core/members/suspects.h"

#include "server/core/job.h"
#include "server/core/members/spares.h"

enum {
    FAILURES_IN_A_ROW = 2
};

/* No failure has this symptom, so none clears such a node. */
static const struct symptom FAILED_CHECK = {.rank = UINT32_MAX};

static void forget(struct suspects *suspects, uint32_t index)
{
    struct set_aside *entry = &suspects->set_aside[index];
    free(entry->cause);
    memmove(entry, entry + 1, (--suspects->set_aside_count - index) * sizeof *entry);
}

void suspects_clear(struct suspects *suspects)
{
    while (suspects->set_aside_count > 0) {
        forget(suspects, 0);
    }
    *suspects = (struct suspects){0};
}

const struct set_aside *suspects_find(const struct job *job, const struct participant *participant)
{
    const struct suspects *suspects = &job->suspects;
    for (uint32_t i = 0; i < suspects->set_aside_count; i++) {
        if (suspects->set_aside[i].process == participant_process(participant)) {
            return &suspects->set_aside[i];
        }
    }
    return NULL;
}

bool suspects_excludes(const struct job *job, const struct participant *participant)
{
    const struct set_aside *entry = suspects_find(job, participant);
    return entry != NULL && entry->cause != NULL;
}

struct phrase phrase_set_aside(const struct set_aside *entry)
{
    if (entry->symptom.rank == FAILED_CHECK.rank) {
        return phrase_of("it %s", entry->cause);
    }
    return phrase_of("it caused two failures in a row, the last when %s", entry->cause);
}

static void announce(struct generation *generation, enum event_kind kind, const char *host,
                     struct phrase news)
{
    generation->swap_news = news;
    history_report(generation->job, kind, kind == EVENT_SET_ASIDE, host, news.chars);
}

/* ---- Failures ---- */

static bool is_same(struct symptom a, struct symptom b)
{
    return a.rank == b.rank && a.exit_code == b.exit_code;
}

/* Returns the one participant that the root cause names, or NULL if it names several or none. */
static const struct participant *find_culprit(const struct generation *generation)
{
    const struct participant *culprit = NULL;
    RANKS_EACH (each, &generation->cause.ranks) {
        if (culprit != NULL && culprit != generation_participant(generation, each.rank)) {
            return NULL;
        }
        culprit = generation_participant(generation, each.rank);
    }
    return culprit;
}

static void clear_node(struct generation *generation, struct set_aside *entry)
{
    free(entry->cause);
    entry->cause = NULL;
    LIST_EACH (struct participant, participant, &generation->job->rendezvous.wait_list,
               in_wait_list) {
        if (participant_process(participant) == entry->process) {
            announce(generation, EVENT_CLEARED, participant->host,
                     phrase_of("%s is a spare again, as the same failure has followed rank %u to "
                               "another node",
                               ESCAPED(participant->host), entry->symptom.rank));
        }
    }
}

void suspects_on_failure(struct generation *generation)
{
    struct suspects *suspects = &generation->job->suspects;
    const struct participant *culprit = find_culprit(generation);
    job_touch(generation->job);
    if (culprit == NULL || participant_process(culprit) == 0) {
        suspects->failures = 0;
        return;
    }
    struct symptom symptom = {ranks_at(&generation->cause.ranks, 0), generation->cause.exit_code};
    suspects->follows_rank = suspects->follows_rank && is_same(suspects->symptom, symptom);
    for (uint32_t i = 0; i < suspects->set_aside_count; i++) {
        struct set_aside *entry = &suspects->set_aside[i];
        if (entry->cause != NULL && is_same(entry->symptom, symptom)) {
            suspects->follows_rank = true;
            clear_node(generation, entry);
        }
    }
    uint32_t earlier = suspects->process == participant_process(culprit) ? suspects->failures : 0;
    suspects->failures = suspects->follows_rank ? 0 : earlier + 1;
    suspects->process = participant_process(culprit);
    suspects->symptom = symptom;
}

/* ---- Swapping ---- */

/*
 * Returns whether the spare runs the same program as the suspect. Nodes with pins or roles may each
 * run something else.
 */
static bool can_stand_in(const struct job *job, const struct participant *spare,
                         const struct participant *suspect)
{
    bool is_fitter =
        check_result_of(spare) == CHECK_PASSED || check_result_of(spare) < check_result_of(suspect);
    return is_fitter && !suspects_excludes(job, spare) && !session_is_silent(spare->session) &&
           spare->count == suspect->count && strcmp(spare->role, suspect->role) == 0 &&
           spare->identity != NULL && suspect->identity != NULL &&
           strcmp(spare->identity->program, suspect->identity->program) == 0 &&
           (suspect->node_pin == UNPINNED ||
            spare->identity->arguments == suspect->identity->arguments);
}

bool suspects_replace(struct job *job, struct participant **chosen)
{
    struct participant *suspect = *chosen;
    struct participant *spare = NULL;
    LIST_EACH (struct participant, participant, &job->rendezvous.wait_list, in_wait_list) {
        if (!participant->is_chosen && can_stand_in(job, participant, suspect) &&
            (spare == NULL || participants_closeness(participant, suspect) >
                                  participants_closeness(spare, suspect))) {
            spare = participant;
        }
    }
    if (spare != NULL) {
        spare->last_node = suspect->last_node;
        spare->is_chosen = true;
        suspect->is_chosen = false;
        *chosen = spare;
    }
    return spare != NULL;
}

bool suspects_need_check(const struct job *job)
{
    const struct generation *last = job->generation;
    /* The journal does not keep whether a peer was blamed. */
    return job->wait_list_was_lost || job->suspects.failures >= FAILURES_IN_A_ROW ||
           last->cause.blames_peer || (!last->cause.preempted && find_culprit(last) == NULL);
}

struct swap suspects_swap(struct job *job, struct participant **chosen, size_t count)
{
    const struct suspects *suspects = &job->suspects;
    if (suspects->failures < FAILURES_IN_A_ROW || !rendezvous_is_restart(job)) {
        return (struct swap){0};
    }
    size_t at = 0;
    while (at < count && participant_process(chosen[at]) != suspects->process) {
        at++;
    }
    struct participant *suspect = at < count ? chosen[at] : NULL;
    return suspect != NULL && suspects_replace(job, &chosen[at])
               ? (struct swap){suspect, chosen[at]}
               : (struct swap){0};
}

static void remember(struct suspects *suspects, struct set_aside entry)
{
    if (suspects->set_aside_count == MOST_SET_ASIDE) {
        forget(suspects, MOST_SET_ASIDE - 1);
    }
    memmove(suspects->set_aside + 1, suspects->set_aside,
            suspects->set_aside_count++ * sizeof entry);
    suspects->set_aside[0] = entry;
}

static void set_aside(struct generation *next, struct swap swap)
{
    struct job *job = next->job;
    struct suspects *suspects = &job->suspects;
    const struct generation *last = job->generation;
    /* The spare may have come only in time for a later restart, which had another cause. */
    const struct participant *culprit = last->cause.preempted ? NULL : find_culprit(last);
    struct phrase cause = culprit != NULL && last->cause.text != NULL
                              ? phrase_of("%s", last->cause.text)
                              : phrase_of("rank %u failed", suspects->symptom.rank);
    remember(suspects,
             (struct set_aside){suspects->process, suspects->symptom, strdup(cause.chars)});
    suspects->failures = 0;
    announce(next, EVENT_SET_ASIDE, swap.suspect->host,
             phrase_of("%s is set aside, as it caused two failures in a row; %s takes its place",
                       ESCAPED(swap.suspect->host), ESCAPED(swap.spare->host)));
}

void suspects_on_failed_check(struct generation *generation, const struct participant *participant)
{
    struct suspects *suspects = &generation->job->suspects;
    const struct set_aside *earlier = suspects_find(generation->job, participant);
    if (earlier != NULL) {
        forget(suspects, (uint32_t)(earlier - suspects->set_aside));
    }
    if (participant_process(participant) != 0) {
        const char *reason = participant->check->record.reason.chars;
        remember(suspects, (struct set_aside){participant_process(participant), FAILED_CHECK,
                                              strdup(reason)});
        suspects->process =
            suspects->failures > 0 ? suspects->process : participant_process(participant);
    }
    job_touch(generation->job);
    announce(generation, EVENT_SET_ASIDE, participant->host,
             phrase_of("%s is set aside, as it failed the node check", ESCAPED(participant->host)));
}

void suspects_on_forming(struct generation *next, struct swap swap)
{
    struct suspects *suspects = &next->job->suspects;
    for (uint32_t i = 0; i < next->participant_count; i++) {
        const struct set_aside *entry = suspects_find(next->job, next->participants[i]);
        if (entry != NULL) {
            forget(suspects, (uint32_t)(entry - suspects->set_aside));
        }
    }
    if (swap.suspect != NULL) {
        set_aside(next, swap);
    }
    job_touch(next->job);
}
