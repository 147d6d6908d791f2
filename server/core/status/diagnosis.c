/* Words the errors of waits that time out or fail. */
#include "server/core/status/diagnosis.h"

#include "server/core/groups/arrive.h"
#include "server/core/groups/collective.h"
#include "server/core/job.h"

enum {
    SHOWN_NODES = 6,
    SHOWN_WAITS = 3
};

struct phrase phrase_member(const struct generation *generation, uint32_t rank)
{
    return phrase_of("rank %u (%s)", rank, ESCAPED(generation_participant(generation, rank)->host));
}

struct phrase phrase_instance(const struct instance *instance)
{
    const struct channel *channel = instance->channel;
    const char *kind = collective_name(instance->kind);
    bool on_world = channel->base == NULL && strcmp(channel->label, "world") == 0;
    if (on_world || instance->kind == WIRE__ARRIVE__KIND__CREATE) {
        return phrase_of("%s %s", kind, QUOTED(channel->name));
    }
    return phrase_of("%s %s on group %s", kind, QUOTED(channel->name), QUOTED(channel->label));
}

/* Ranks that share a node and a condition. */
struct node_ranks {
    const struct participant *participant;
    const char *condition;
    uint64_t silent_ms;
    struct ranks ranks;
};

static const char *condition_of(const struct generation *generation, uint32_t rank,
                                uint64_t *silent_ms)
{
    const struct member *member = &generation->members[rank];
    const struct session *session = generation_participant(generation, rank)->session;
    if (member->state != MEMBER_ALIVE || session == NULL) {
        return member->state == MEMBER_LOST ? "lost" : "left";
    }
    if (session_is_silent(session)) {
        *silent_ms = session_silent_ms(session);
        return session->peer == NULL ? "disconnected" : "silent";
    }
    if (member->stopped) {
        return "stopped";
    }
    return member->connected ? NULL : "never connected";
}

static void add_node_ranks(struct text *text, const struct node_ranks *node, bool alone)
{
    const char *host = node->participant->host;
    bool whole = node->ranks.count > 1 && node->ranks.count == node->participant->local_size;
    if (alone) {
        text_add(text, whole ? "all of %s" : "%s", ESCAPED(host));
    } else {
        text_add(text, whole ? "%s: all of %s" : "%s on %s", RANK_LIST(&node->ranks),
                 ESCAPED(host));
    }
    if (node->condition != NULL) {
        text_add(text, ", %s", node->condition);
    }
    if (node->silent_ms > 0) {
        text_add(text, " for %s", DURATION(node->silent_ms));
    }
}

void diagnose_ranks(const struct generation *generation, const struct ranks *ranks,
                    struct text *text)
{
    struct node_ranks nodes[SHOWN_NODES];
    size_t count = 0;
    uint32_t shown = 0;
    RANKS_EACH (each, ranks) {
        struct node_ranks found = {.participant = generation_participant(generation, each.rank)};
        found.condition = condition_of(generation, each.rank, &found.silent_ms);
        struct node_ranks *node = nodes;
        while (node < nodes + count && (node->participant->node != found.participant->node ||
                                        node->condition != found.condition)) {
            node++;
        }
        if (node == nodes + SHOWN_NODES) {
            break;
        }
        if (node == nodes + count) {
            nodes[count++] = found;
        }
        ranks_add(&node->ranks, each.rank);
        shown++;
    }
    text_add(text, "%s", RANKS(ranks));
    for (size_t i = 0; i < count; i++) {
        text_add(text, i == 0 ? " (" : "; ");
        add_node_ranks(text, &nodes[i], count == 1);
        ranks_free(&nodes[i].ranks);
    }
    if (shown < ranks->count) {
        text_add(text, "; %u more", ranks->count - shown);
    }
    text_add(text, count > 0 ? ")" : "");
}

/* Calls `visit` for each world rank that the call keeps waiting. */
static void visit_blocked(const struct call *call, struct member *members,
                          void (*visit)(struct member *member, const struct call *call,
                                        void *context),
                          void *context)
{
    const struct instance *instance = arrive_instance(call);
    const struct waiter *waiter = key_waiter(call);
    size_t count = 0;
    const uint32_t *ranks = instance != NULL ? arrive_ranks(call, &count) : NULL;
    for (size_t i = 0; i < count; i++) {
        visit(&members[instance->channel->members[ranks[i]]], call, context);
    }
    if (waiter != NULL && waiter->asker >= 0) {
        visit(&members[waiter->asker], call, context);
    }
}

/* Returns what the call waits in. Calls that wait in the same thing give the same pointer. */
static const void *wait_of(const struct call *call)
{
    const struct instance *instance = arrive_instance(call);
    return instance != NULL ? (const void *)instance : waiter_entry(key_waiter(call));
}

enum {
    MARK_MISSING = 1,
    MARK_FIRST_WAIT
};

/* The other waits that missing ranks are in, with one call as an example of each. */
struct other_waits {
    const struct call *examples[SHOWN_WAITS];
    uint8_t count;
};

static void mark_other_wait(struct member *member, const struct call *call, void *context)
{
    struct other_waits *other_waits = context;
    if (member->scratch != MARK_MISSING) {
        return;
    }
    uint8_t wait = 0;
    while (wait < other_waits->count && wait_of(other_waits->examples[wait]) != wait_of(call)) {
        wait++;
    }
    if (wait < SHOWN_WAITS) {
        other_waits->examples[wait] = call;
        other_waits->count = MAX(other_waits->count, (uint8_t)(wait + 1));
        member->scratch = (uint8_t)(MARK_FIRST_WAIT + wait);
    }
}

static bool has_only_one_wait(const struct generation *generation)
{
    const struct channel *channel =
        LIST_FRONT(&generation->channels, struct channel, in_generation);
    return generation->channels_by_key.count == 1 &&
           channel->instances.next == channel->instances.prev &&
           list_empty(&generation->keys.waiters) && list_empty(&generation->job->keys.waiters);
}

void diagnose_missing(struct generation *generation, const struct ranks *missing, struct text *text)
{
    diagnose_ranks(generation, missing, text);
    if (has_only_one_wait(generation)) {
        return;
    }
    RANKS_EACH (each, missing) {
        generation->members[each.rank].scratch = MARK_MISSING;
    }
    struct other_waits other_waits = {0};
    const struct participant *visited = NULL;
    RANKS_EACH (each, missing) {
        const struct participant *participant = generation_participant(generation, each.rank);
        if (participant != visited && participant->session != NULL) {
            LIST_EACH (struct call, call, &participant->session->calls, in_session) {
                visit_blocked(call, generation->members, mark_other_wait, &other_waits);
            }
        }
        visited = participant;
    }
    /* These may have come through another node's launcher. */
    LIST_EACH (struct waiter, waiter, &generation->keys.waiters, in_space) {
        visit_blocked(waiter->call, generation->members, mark_other_wait, &other_waits);
    }
    struct ranks waiting[SHOWN_WAITS] = {0};
    RANKS_EACH (each, missing) {
        uint8_t *mark = &generation->members[each.rank].scratch;
        if (*mark >= MARK_FIRST_WAIT) {
            ranks_add(&waiting[*mark - MARK_FIRST_WAIT], each.rank);
        }
        *mark = 0;
    }
    for (size_t i = 0; i < other_waits.count; i++) {
        const struct instance *instance = arrive_instance(other_waits.examples[i]);
        text_add(text, "; %s %s waiting %s %s instead", RANKS(&waiting[i]),
                 waiting[i].count == 1 ? "is" : "are", instance != NULL ? "in" : "for",
                 instance != NULL ? INSTANCE(instance)
                                  : phrase_waiter(key_waiter(other_waits.examples[i])).chars);
        ranks_free(&waiting[i]);
    }
}

void diagnose_attendance(const struct instance *instance, bool joined, struct ranks *ranks)
{
    const struct channel *channel = instance->channel;
    for (uint32_t rank = 0; rank < channel->size; rank++) {
        if (instance_has(instance, rank) == joined && !channel_has_lost(channel, rank)) {
            ranks_add(ranks, channel->members[rank]);
        }
    }
    ranks_sort(ranks);
}

/* Names the culprits that were waiting in another collective, which has since timed out. */
static void add_expired(const struct instance *instance, const struct ranks *culprits,
                        struct text *text)
{
    enum {
        MOST_COMPARISONS = 1 << 20
    };
    const struct generation *generation = instance->channel->generation;
    if (generation->expired_ms < instance->since_ms ||
        (uint64_t)culprits->count * generation->expired_ranks.run_count > MOST_COMPARISONS) {
        return;
    }
    struct ranks both = {0};
    RANKS_EACH (each, culprits) {
        if (ranks_index(&generation->expired_ranks, each.rank) >= 0) {
            ranks_add(&both, each.rank);
        }
    }
    if (both.count > 0) {
        text_add(text, "; %s %s waiting in %s instead, until that timed out", RANKS(&both),
                 both.count == 1 ? "was" : "were", generation->expired.chars);
    }
    ranks_free(&both);
}

struct outcome *diagnose_timeout(const struct instance *instance)
{
    struct generation *generation = instance->channel->generation;
    struct ranks missing = {0};
    struct text text = {0};
    diagnose_attendance(instance, false, &missing);
    diagnose_missing(generation, &missing, &text);
    add_expired(instance, &missing, &text);
    generation->expired = phrase_instance(instance);
    generation->expired_ms = generation->job->core->now_ms;
    ranks_free(&generation->expired_ranks);
    diagnose_attendance(instance, true, &generation->expired_ranks);
    struct outcome *outcome = outcome_failure(
        WIRE__CODE__TIMEOUT, &missing,
        "%s timed out after %s waiting for %s; look at those ranks, or raise the timeout",
        INSTANCE(instance), DURATION(instance->timeout_ms), text.chars);
    ranks_free(&missing);
    return outcome;
}

struct outcome *diagnose_loss(const struct instance *instance)
{
    /* Members leave because another was lost, so the lost ones are the culprits. */
    const struct channel *channel = instance->channel;
    const struct generation *generation = channel->generation;
    struct ranks gone[MEMBER_STATES] = {0};
    for (uint32_t rank = 0; rank < channel->size; rank++) {
        if (channel_has_lost(channel, rank)) {
            ranks_add(&gone[generation->members[channel->members[rank]].state],
                      channel->members[rank]);
        }
    }
    size_t worst = MEMBER_LOST;
    while (worst > MEMBER_ALIVE && gone[worst].count == 0) {
        worst--;
    }
    struct ranks *culprits = &gone[worst];
    ranks_sort(culprits);
    struct text text = {0};
    diagnose_ranks(generation, culprits, &text);
    if (worst == MEMBER_LOST) {
        const char *cause = generation_participant(generation, ranks_at(culprits, 0))->cause;
        text_add(&text, " %s", cause != NULL ? cause : "failed");
    } else {
        text_add(&text, worst == MEMBER_LEFT ? " finished without it" : " freed the group");
    }
    add_expired(instance, culprits, &text);
    text_add(&text, worst == MEMBER_LOST ? "; shrink the group or restart the job"
                                         : "; every member must make the same calls first");
    struct outcome *outcome = outcome_failure(
        WIRE__CODE__PEER_LOST, culprits, "%s cannot complete: %s", INSTANCE(instance), text.chars);
    for (size_t i = 0; i < LENGTH(gone); i++) {
        ranks_free(&gone[i]);
    }
    return outcome;
}

struct outcome *diagnose_fault(const struct instance *instance, uint32_t rank, const char *reason)
{
    const struct channel *channel = instance->channel;
    uint32_t culprit = channel->members[rank];
    struct text text = {0};
    text_add_printable(&text, reason);
    return outcome_failure(WIRE__CODE__PEER_FAILED, RANK_RANGE(culprit, 1), "%s failed on %s: %s",
                           INSTANCE(instance), MEMBER(channel->generation, culprit), text.chars);
}

struct outcome *diagnose_mismatch(const struct instance *instance, uint32_t rank, const char *side,
                                  uint32_t other_rank, const char *other_side)
{
    struct ranks both = {0};
    ranks_add(&both, MIN(rank, other_rank));
    if (rank != other_rank) {
        ranks_add(&both, MAX(rank, other_rank));
    }
    struct outcome *outcome = outcome_failure(
        WIRE__CODE__MISMATCH, &both, "members disagree on %s: %s, but %s; all must pass the same",
        INSTANCE(instance), side, other_side);
    ranks_free(&both);
    return outcome;
}

static void mark_blocked(struct member *member, const struct call *call, void *context)
{
    (void)call;
    (void)context;
    member->scratch = 1;
}

/* Returns the living ranks that wait for nothing. Only they can set a key that others wait for. */
static const struct ranks *idle_ranks(struct generation *generation)
{
    uint64_t now_ms = generation->job->core->now_ms;
    if (generation->idle_ms == now_ms) {
        return &generation->idle;
    }
    for (uint32_t i = 0; i < generation->participant_count; i++) {
        const struct session *session = generation->participants[i]->session;
        if (session == NULL) {
            continue;
        }
        LIST_EACH (struct call, call, &session->calls, in_session) {
            visit_blocked(call, generation->members, mark_blocked, NULL);
        }
    }
    ranks_free(&generation->idle);
    for (uint32_t rank = 0; rank < generation->size; rank++) {
        if (generation->members[rank].scratch == 0 && generation_is_alive(generation, rank)) {
            ranks_add(&generation->idle, rank);
        }
        generation->members[rank].scratch = 0;
    }
    generation->idle_ms = now_ms;
    return &generation->idle;
}

const struct ranks *diagnose_waiter(const struct waiter *waiter, struct text *text)
{
    static const struct ranks NOBODY;
    struct generation *generation = job_running(waiter->space->job);
    text_add(text, "%s", phrase_waiter(waiter).chars);
    if (generation == NULL || (waiter->asker < 0 && waiter->space != &generation->keys)) {
        return &NOBODY;
    }
    const struct ranks *idle = idle_ranks(generation);
    if (idle->count > 0) {
        text_add(text, ", which could come from ");
        diagnose_ranks(generation, idle, text);
    } else {
        text_add(text, ", and every living rank is waiting");
    }
    if (generation->lost > 0 && generation->cause.text != NULL) {
        text_add(text, "; %s", generation->cause.text);
    }
    return idle;
}

struct outcome *diagnose_key_timeout(const struct waiter *waiter)
{
    enum {
        LONGEST_POLL_MS = 1000 /* A shorter wait is a poll, and its timeout is not an event. */
    };
    struct job *job = waiter->space->job;
    uint64_t waited_ms = job->core->now_ms - waiter->call->since_ms;
    if (waited_ms == 0) {
        return outcome_failure(
            WIRE__CODE__TIMEOUT, NULL,
            "%s is not there in job %s; check the name, or give a timeout to wait for it",
            phrase_waiter(waiter).chars, QUOTED(job->name));
    }
    struct text text = {0};
    const struct ranks *suspects = diagnose_waiter(waiter, &text);
    if (job->core->writeback.frozen) {
        text_add(&text, ", while the store cannot write: %s", job->core->frozen_for.chars);
    } else {
        text_add(&text, "; check the name, or raise the timeout");
    }
    struct outcome *outcome =
        outcome_failure(WIRE__CODE__TIMEOUT, suspects, "timed out after %s waiting for %s",
                        DURATION(waited_ms), text.chars);
    history_note_failure(job, waiter->call->timeout_ms > LONGEST_POLL_MS ? outcome : NULL);
    return outcome;
}
