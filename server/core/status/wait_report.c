/* Puts the worst chain of the wait graph into words, as a status's diagnosis. */
#include "server/core/status/diagnosis.h"
#include "server/core/status/parts.h"
#include "server/core/status/samples.h"
#include "server/core/status/stacks.h"
#include "server/core/status/wait_graph.h"

enum {
    MOST_CULPRITS = 16,
    MOST_LINKS = 8,
    SUMMARY_LINKS = 3 /* In the summary, which skips the middle of a longer chain. */
};

/* The state of describing a chain of waits, link by link. */
struct chain_report {
    const struct wait_graph *graph;
    /* The ranks that the previous link waits for, and those that this one does. */
    struct ranks before, blockers;
    struct text summary;
};

static const struct waiter *waiter_of_rank(const struct keyspace *space, uint32_t rank)
{
    LIST_EACH (struct waiter, waiter, &space->waiters, in_space) {
        if (waiter->asker == (int32_t)rank && waiter->kind != KEY_WATCH) {
            return waiter;
        }
    }
    return NULL;
}

/* Returns the wait on keys that the report has reached. */
static const struct waiter *waiter_in(const struct chain_report *report)
{
    const struct generation *generation = report->graph->states->generation;
    const struct waiter *waiter = NULL;
    if (report->before.count > 0) {
        uint32_t rank = ranks_at(&report->before, 0);
        waiter = waiter_of_rank(&generation->keys, rank);
        waiter = waiter != NULL ? waiter : waiter_of_rank(&generation->job->keys, rank);
    }
    return waiter != NULL ? waiter : report->graph->oldest_waiter;
}

static void add_gone_ranks(const struct rank_states *states, struct text *text)
{
    struct ranks gone = {0};
    rank_states_collect(states, RANK_GONE, true, &gone);
    if (gone.count > 0) {
        text_add(text, "; it may have been due from ");
        diagnose_ranks(states->generation, &gone, text);
    }
    ranks_free(&gone);
}

/* Adds " for rank 3 (node7)", or for keys who could set them. */
static void add_blockers(const struct chain_report *report, const struct wait_node *node,
                         struct text *text)
{
    const struct rank_states *states = report->graph->states;
    if (is_for_keys(node) && report->blockers.count == 0) {
        text_add(text, ", and every living rank is waiting");
        add_gone_ranks(states, text);
        return;
    }
    if (node->stall != NULL) {
        stall_add_reason(node->stall, states->generation, &report->blockers, text);
    } else {
        text_add(text, is_for_keys(node) ? ", which could come from " : " for ");
        diagnose_ranks(states->generation, &report->blockers, text);
    }
    if (states->shows_stacks && node->next == NULL && node->severity != SEVERITY_MISMATCH) {
        sample_add_location(states->generation, &report->blockers, node->since_ms, text);
    }
}

static struct phrase phrase_collective(const struct wait_node *node)
{
    return node->stall != NULL ? phrase_stall(node->stall) : phrase_instance(node->instance);
}

/* Adds `barrier "step" has waited 42 s for ...`. */
static void add_wait(const struct chain_report *report, const struct wait_node *node,
                     struct text *text)
{
    uint64_t now_ms = report->graph->states->generation->job->core->now_ms;
    if (!is_for_keys(node)) {
        text_add(text, "%s has waited %s", phrase_collective(node).chars,
                 DURATION(now_ms - node->since_ms));
    } else {
        const struct waiter *waiter = waiter_in(report);
        text_add(text, "%s has waited %s for %s",
                 waiter->asker >= 0 ? PHRASE("rank %d", waiter->asker) : "a worker",
                 DURATION(now_ms - waiter->call->since_ms), phrase_waiter(waiter).chars);
    }
    add_blockers(report, node, text);
}

/* Adds `, which wait in barrier "sync"`. */
static void add_step(struct chain_report *report, const struct wait_node *node)
{
    bool one = report->before.count == 1;
    if (!is_for_keys(node)) {
        bool unnumbered = node->stall != NULL && node->stall->position == NULL;
        text_add(&report->summary, ", which wait%s in %s", one ? "s" : "",
                 unnumbered ? "a send or receive" : phrase_collective(node).chars);
    } else {
        text_add(&report->summary, ", %s waits for %s", one ? "which" : "the first of which",
                 phrase_waiter(waiter_in(report)).chars);
    }
}

static void add_to_summary(struct chain_report *report, const struct wait_node *node,
                           uint32_t index)
{
    uint32_t length = report->graph->length;
    if (index == 0) {
        add_wait(report, node, &report->summary);
    } else if (index + 1 < SUMMARY_LINKS || length == SUMMARY_LINKS) {
        add_step(report, node);
        add_blockers(report, node, &report->summary);
    } else if (index + 1 == length) {
        text_add(&report->summary, "; %u waits further on, ", index + 2 - SUMMARY_LINKS);
        add_wait(report, node, &report->summary);
    }
}

static Wire__Link *describe_link(struct arena *arena, const struct chain_report *report,
                                 const struct wait_node *node)
{
    struct text text = {0};
    add_wait(report, node, &text);
    Wire__Link link = WIRE__LINK__INIT;
    if (is_for_keys(node)) {
        link.name = status_name_of_key(arena, waiter_entry(waiter_in(report)));
    } else {
        link.name = wire_string(node->stall != NULL ? node->stall->operation
                                                    : node->instance->channel->name);
    }
    link.missing = status_copy_ranks(arena, &report->blockers);
    link.message = arena_string(arena, text.chars);
    return arena_copy(arena, &link, sizeof link);
}

static void add_chain(struct arena *arena, struct chain_report *report, Wire__Diagnosis *diagnosis)
{
    const struct wait_node *node = report->graph->start;
    diagnosis->chain = NEW_LIST(arena, MOST_LINKS);
    for (uint32_t i = 0; i < report->graph->length && !arena->exhausted; i++, node = node->next) {
        wait_graph_blockers(report->graph, node, &report->blockers);
        arena->exhausted = report->blockers.incomplete;
        add_to_summary(report, node, i);
        if (i < MOST_LINKS) {
            diagnosis->chain[diagnosis->n_chain++] = describe_link(arena, report, node);
        }
        ranks_free(&report->before);
        report->before = report->blockers;
        report->blockers = (struct ranks){0};
    }
    if (node != NULL && !arena->exhausted) {
        add_step(report, node);
    }
    ranks_free(&report->before);
}

static bool is_culprit(const struct rank_states *states, uint32_t rank, unsigned condition)
{
    return (states->flags[rank] & RANK_CULPRIT) != 0 &&
           condition_in(states->flags[rank]) == condition;
}

/* Describes the culprits from `*rank` on that share its node and condition, and steps past them. */
static Wire__Culprit *describe_culprit(struct arena *arena, const struct rank_states *states,
                                       uint32_t *rank)
{
    const struct generation *generation = states->generation;
    const struct participant *participant = generation_participant(generation, *rank);
    unsigned condition = condition_in(states->flags[*rank]);
    struct ranks ranks = {0};
    for (; *rank < generation->size &&
           generation_participant(generation, *rank)->node == participant->node;
         ++*rank) {
        if (is_culprit(states, *rank, condition)) {
            ranks_add(&ranks, *rank);
        }
    }
    Wire__Culprit culprit = WIRE__CULPRIT__INIT;
    culprit.host = wire_string(participant->host);
    culprit.pids = arena_alloc(arena, ranks.count * sizeof *culprit.pids);
    RANKS_EACH (each, &ranks) {
        if (participant->sample != NULL && culprit.pids != NULL) {
            culprit.pids[culprit.n_pids++] = sample_pid(generation, each.rank);
        }
    }
    culprit.ranks = status_take_ranks(arena, &ranks, MOST_RUNS);
    culprit.condition = wire_string(condition_name(condition));
    if (participant->session != NULL) {
        culprit.silent_ms = session_silent_ms(participant->session);
    }
    return arena_copy(arena, &culprit, sizeof culprit);
}

/* Lists the culprits, and returns the worst condition among them. */
static unsigned add_culprits(struct arena *arena, const struct rank_states *states,
                             Wire__Diagnosis *diagnosis)
{
    struct ranks culprits = {0};
    rank_states_collect(states, RANK_CULPRIT, true, &culprits);
    unsigned conditions = 0;
    RANKS_EACH (each, &culprits) {
        conditions |= 1U << condition_in(states->flags[each.rank]);
    }
    diagnosis->rank_count = culprits.count;
    if (states->shows_stacks) {
        diagnosis->stack =
            stacks_first(arena, states->generation, &culprits,
                         states->generation->job->core->now_ms - diagnosis->waited_ms);
    }
    diagnosis->ranks = status_take_ranks(arena, &culprits, MOST_RUNS);
    diagnosis->culprits = NEW_LIST(arena, MOST_CULPRITS);
    unsigned worst = 0;
    for (unsigned condition = CONDITIONS; condition-- > 0;) {
        uint32_t end = (conditions >> condition & 1) != 0 ? states->generation->size : 0;
        for (uint32_t rank = 0;
             rank < end && diagnosis->n_culprits < MOST_CULPRITS && !arena->exhausted;) {
            if (is_culprit(states, rank, condition)) {
                diagnosis->culprits[diagnosis->n_culprits++] =
                    describe_culprit(arena, states, &rank);
                worst = MAX(worst, condition);
            } else {
                rank++;
            }
        }
    }
    return worst;
}

static const char *advice_on(unsigned condition)
{
    static const char *const ADVICE[CONDITIONS] = {
        "if this lasts, look at their stacks with `storectl stacks`",
        "every rank must make the same calls in the same order; compare those with the rest",
        "those workers have not reached the store yet; if this lasts, look at their output",
        "a signal or a debugger stopped it; send it SIGCONT, or `storectl hold` the job meanwhile",
        "the process is frozen or its network is down; look at the host, or `storectl evict` it",
        "the process died or lost its connection; unless it returns, it is lost with its lease",
        "those ranks have ended; every rank must make the same calls before it exits",
        "those ranks have failed; look at their output",
    };
    return ADVICE[condition];
}

static const char *advise(const struct wait_graph *graph, enum severity severity, unsigned worst,
                          uint32_t culprits)
{
    if (severity == SEVERITY_DEADLOCK && is_for_keys(graph->start)) {
        return "no rank is free to set the key; check its name, and who was meant to set it";
    }
    if (severity >= SEVERITY_DEADLOCK) {
        return advice_on(condition_in(RANK_WAITING));
    }
    if (culprits > 0) {
        return advice_on(worst == condition_in(RANK_WAITING) ? 0 : worst);
    }
    return severity == SEVERITY_ENTERED
               ? "no rank is late; if this lasts, check the network between them, then their GPUs, "
                 "and that each send has its receive"
               : "";
}

static void add_unresponsive(const struct rank_states *states, struct text *text)
{
    struct ranks troubled = {0};
    rank_states_collect(states, RANK_UNRESPONSIVE, true, &troubled);
    diagnose_ranks(states->generation, &troubled, text);
    text_add(text, " may be holding up others outside the store");
    ranks_free(&troubled);
}

/* Returns the wait to report when no member has one: a join, or another client's wait for a key. */
static const Wire__WaitStatus *other_wait(const struct job *job, const Wire__JobStatus *status)
{
    for (size_t i = 0; i < status->n_waits; i++) {
        if (!status_has_spares(job) || strcmp(status->waits[i]->kind, "join") != 0) {
            return status->waits[i];
        }
    }
    return NULL;
}

/*
 * Returns whether a full journal has postponed some member's request. Its ranks would otherwise
 * seem to be late.
 */
static bool waits_for_the_store(const struct job *job)
{
    const struct generation *running = job->core->writeback.frozen ? job_running(job) : NULL;
    for (uint32_t i = 0; running != NULL && i < running->participant_count; i++) {
        if (running->participants[i]->session != NULL &&
            running->participants[i]->session->postponed) {
            return true;
        }
    }
    return false;
}

static void blame_the_store(struct arena *arena, const struct core *core, Wire__JobStatus *status)
{
    struct text summary = {0};
    text_add(&summary, "it waits for the store, which cannot write: %s", core->frozen_for.chars);
    Wire__Diagnosis diagnosis = WIRE__DIAGNOSIS__INIT;
    diagnosis.kind = wire_string("stuck");
    diagnosis.summary = arena_string(arena, summary.chars);
    diagnosis.advice = wire_string("no rank is at fault; the job goes on once the store has room");
    status->diagnosis = arena_copy(arena, &diagnosis, sizeof diagnosis);
}

void status_add_diagnosis(struct arena *arena, const struct job *job, struct rank_states *states,
                          Wire__JobStatus *status)
{
    static const char *const KINDS[] = {"waiting", "waiting",  "waiting",
                                        "stuck",   "deadlock", "mismatch"};
    if (waits_for_the_store(job)) {
        blame_the_store(arena, job->core, status);
        return;
    }
    struct wait_graph graph = {0};
    if (states != NULL && job_running(job) != NULL && !wait_graph_build(&graph, states, arena)) {
        return;
    }
    bool trouble = graph.states != NULL && (graph.states->present & RANK_UNRESPONSIVE) != 0;
    const Wire__WaitStatus *other = other_wait(job, status);
    Wire__Diagnosis diagnosis = WIRE__DIAGNOSIS__INIT;
    struct chain_report report = {.graph = &graph};
    enum severity severity = SEVERITY_NONE;
    if (graph.states != NULL && graph.start != NULL) {
        severity = graph.start->severity;
        diagnosis.waited_ms = job->core->now_ms - graph.start->since_ms;
        add_chain(arena, &report, &diagnosis);
    } else if (other != NULL) {
        severity =
            trouble && strcmp(other->kind, "join") == 0 ? SEVERITY_UNRESPONSIVE : SEVERITY_BUSY;
        diagnosis.waited_ms = other->waited_ms;
        text_add(&report.summary, "%s", other->message);
    } else if (!trouble) {
        return;
    }
    bool unwell = trouble && severity < SEVERITY_UNRESPONSIVE;
    if (unwell) {
        text_add(&report.summary, "%s", severity != SEVERITY_NONE ? "; " : "");
        add_unresponsive(graph.states, &report.summary);
    }
    unsigned worst = graph.states != NULL ? add_culprits(arena, graph.states, &diagnosis) : 0;
    diagnosis.advice = wire_string(advise(&graph, severity, worst, diagnosis.rank_count));
    diagnosis.kind = wire_string(unwell ? "unwell" : KINDS[severity]);
    diagnosis.summary = arena_string(arena, report.summary.chars);
    status->diagnosis = arena_copy(arena, &diagnosis, sizeof diagnosis);
}
