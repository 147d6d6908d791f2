/* Checks arrivals at collectives, and enters them into their instances. */
#include "server/core/groups/arrive.h"

#include "server/core/groups/collective.h"
#include "server/core/job.h"
#include "server/core/status/diagnosis.h"

enum {
    LONGEST_TERMS = 4096
};

/* What a parked call needs besides its picks. */
struct arrival {
    struct instance *instance;
    size_t rank_count;
    uint32_t ranks[];
};

/*
 * Returns the failure for a cancelled call. Of the ranks that it brought, this blames the one that
 * gave up.
 */
static struct outcome *cancellation(const struct call *call, int32_t canceller)
{
    const struct arrival *arrival = call->wait;
    size_t i = arrival->rank_count - 1;
    while (i > 0 && arrival->instance->channel->members[arrival->ranks[i]] != (uint32_t)canceller) {
        i--;
    }
    return diagnose_fault(arrival->instance, arrival->ranks[i], "it gave up waiting");
}

/*
 * Nothing happens on expiry, because the instance has the deadline, or on a disconnect, because the
 * arrival still counts.
 */
static void interrupt_arrival(struct call *call, enum interruption why)
{
    struct instance *instance = ((struct arrival *)call->wait)->instance;
    struct channel *channel = instance->channel;
    if (why == CALL_CANCELLED) {
        instance_fail(instance, cancellation(call, call->canceller));
        channel_prune(channel);
    } else if (why == CALL_ORPHANED) {
        call_free(call);
    }
}

static const struct wait_type ARRIVAL_WAIT = {.interrupt = interrupt_arrival, .release = free};

struct instance *arrive_instance(const struct call *call)
{
    return call->wait_type == &ARRIVAL_WAIT ? ((const struct arrival *)call->wait)->instance : NULL;
}

const uint32_t *arrive_ranks(const struct call *call, size_t *count)
{
    const struct arrival *arrival = call->wait;
    *count = arrival->rank_count;
    return arrival->ranks;
}

static bool check_fields(const Wire__Request *request, struct text *why)
{
    const Wire__Arrive *arrive = request->arrive;
    size_t label = arrive->group != NULL ? strlen(arrive->group->label) : 0;
    if (MAX(strlen(arrive->name), label) > LONGEST_NAME || strlen(arrive->terms) > LONGEST_TERMS) {
        return text_fail(why, "the name %s is too long; the most is %d bytes", QUOTED(arrive->name),
                         LONGEST_NAME);
    }
    if (collective_name(arrive->kind) == NULL) {
        return text_fail(why, "this store does not know collective %d; upgrade musterd",
                         (int)arrive->kind);
    }
    bool contributes = arrive->failure[0] == '\0' && !request->cancel;
    if (arrive->n_ranks == 0 || (contributes && !collective_is_well_formed(arrive))) {
        return text_fail(why, "the arrival lacks ranks, or has not one of each argument for each");
    }
    return true;
}

/* Each rank must be the caller's own, alive, and named once. */
static bool check_ranks(struct call *call, const struct group_ref *ref, const Wire__Arrive *arrive,
                        struct text *why)
{
    struct generation *generation = call_session(call)->job->generation;
    size_t checked = 0;
    for (; checked < arrive->n_ranks && arrive->ranks[checked] < ref->size; checked++) {
        uint32_t rank = group_ref_member(ref, arrive->ranks[checked]);
        struct member *member = &generation->members[rank];
        if (generation_participant(generation, rank)->session != call_session(call) ||
            member->state != MEMBER_ALIVE || member->scratch != 0) {
            break;
        }
        member->scratch = 1;
    }
    for (size_t i = 0; i < checked; i++) {
        generation->members[group_ref_member(ref, arrive->ranks[i])].scratch = 0;
    }
    return checked == arrive->n_ranks ||
           text_fail(why, "rank %u of the group is not a living member of this client",
                     arrive->ranks[checked]);
}

static const char *label_of(const struct group_ref *ref, const Wire__Arrive *arrive)
{
    if (ref->selection.count > 0 && arrive->group->label[0] != '\0') {
        return arrive->group->label;
    }
    if (ref->selection.count > 0) {
        return "unnamed";
    }
    return ref->base != NULL ? ref->base->name : "world";
}

/* On failure, answers the call and returns NULL. */
static struct channel *find_channel(struct call *call, const struct group_ref *ref,
                                    const Wire__Arrive *arrive)
{
    struct generation *generation = call_session(call)->job->generation;
    bool repeats = false;
    struct channel *channel =
        channel_get(generation, ref, arrive->name, arrive->kind == WIRE__ARRIVE__KIND__CREATE,
                    label_of(ref, arrive), &repeats);
    if (repeats) {
        CALL_FAIL(call, INVALID, "the group names a rank twice");
    } else if (channel == NULL) {
        call_answer(call, NULL);
    }
    return channel;
}

static void list_members(const struct group_ref *ref, struct ranks *members)
{
    for (uint32_t rank = 0; rank < ref->size && ref->selection.count == 0; rank++) {
        ranks_add(members, group_ref_member(ref, rank));
    }
    RANKS_EACH (each, &ref->selection) {
        ranks_add(members, ref->base != NULL ? ref->base->members[each.rank] : each.rank);
    }
}

static bool same_members(const struct channel *channel, const struct ranks *members)
{
    uint32_t rank = 0;
    RANKS_EACH (each, members) {
        if (rank == channel->size || channel->members[rank++] != each.rank) {
            return false;
        }
    }
    return rank == channel->size;
}

static bool find_member(const struct channel *channel, uint32_t world_rank, uint32_t *rank)
{
    *rank = 0;
    while (*rank < channel->size && channel->members[*rank] != world_rank) {
        ++*rank;
    }
    return *rank < channel->size && !channel_has_lost(channel, *rank);
}

/*
 * Returns whether every instance under this name has failed, and the caller has been told of all.
 */
static bool may_start_over(const struct channel *channel, uint32_t caller)
{
    LIST_EACH (struct instance, instance, &channel->instances, in_channel) {
        if (instance->state == INSTANCE_OPEN) {
            return false;
        }
    }
    uint32_t rank = 0;
    return find_member(channel, caller, &rank) && channel_due(channel, rank) == NULL;
}

/*
 * Fails the creation of a named group, because the caller lists other members than an earlier
 * caller did.
 */
static void disagree_on_members(struct call *call, struct channel *channel, uint32_t caller,
                                const struct ranks *members)
{
    struct generation *generation = channel->generation;
    uint32_t rank = 0;
    struct instance *instance =
        find_member(channel, caller, &rank) ? channel_due(channel, rank) : NULL;
    if (instance != NULL) {
        instance_join(instance, rank);
    }
    if (instance != NULL && instance->state == INSTANCE_FAILED) {
        instance_answer_latecomer(instance, call);
        return;
    }
    instance =
        instance != NULL ? instance : LIST_BACK(&channel->instances, struct instance, in_channel);
    struct ranks earlier = ranks_of_array(channel->members, channel->size);
    struct outcome *mismatch = diagnose_mismatch(
        instance, instance->opener,
        PHRASE("%s listed [%s]", MEMBER(generation, instance->opener), RANK_LIST(&earlier)), caller,
        PHRASE("%s listed [%s]", MEMBER(generation, caller), RANK_LIST(members)));
    ranks_free(&earlier);
    if (instance->state == INSTANCE_OPEN) {
        instance_fail(instance, outcome_share(mismatch));
    }
    call_settle(call, mismatch);
}

/*
 * Returns the channel for the caller's list of members, which is `channel` or a new one. On
 * failure, answers the call and returns NULL.
 */
static struct channel *check_creation(struct call *call, struct channel *channel,
                                      const struct group_ref *ref, const Wire__Arrive *arrive)
{
    if (channel_came_from(channel, ref)) {
        return channel; /* Spelling out the list for every member would be quadratic. */
    }
    uint32_t caller = group_ref_member(ref, arrive->ranks[0]);
    struct ranks members = {0};
    list_members(ref, &members);
    struct channel *fitting = NULL;
    if (members.incomplete) {
        call_answer(call, NULL);
    } else if (same_members(channel, &members)) {
        fitting = channel;
    } else if (arrive->n_ranks > 1) {
        CALL_FAIL(call, UNEVEN, "these ranks disagree with an earlier list; send them singly");
    } else if (may_start_over(channel, caller)) {
        channel_clear(channel, NULL); /* Else a rank that never comes would hold the name. */
        fitting = find_channel(call, ref, arrive);
    } else {
        disagree_on_members(call, channel, caller, &members);
        channel_prune(channel);
    }
    ranks_free(&members);
    return fitting;
}

/* Notes which part of the outcome is the call's: its wants without repeats, else its ranks. */
static bool set_picks(struct call *call, const Wire__Arrive *arrive)
{
    bool exchange =
        arrive->kind == WIRE__ARRIVE__KIND__EXCHANGE || arrive->kind == WIRE__ARRIVE__KIND__MESH;
    size_t count = exchange ? arrive->n_wants : arrive->n_ranks;
    if (count == 0) {
        return true;
    }
    uint32_t *picks = malloc(count * sizeof *picks);
    if (picks == NULL) {
        return false;
    }
    memcpy(picks, exchange ? arrive->wants : arrive->ranks, count * sizeof *picks);
    if (exchange) {
        qsort(picks, count, sizeof *picks, compare_uint32);
    }
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || picks[i] != picks[call->pick_count - 1]) {
            picks[call->pick_count++] = picks[i];
        }
    }
    call->picks = picks;
    return true;
}

static struct phrase phrase_side(const struct generation *generation, uint32_t rank,
                                 Wire__Arrive__Kind kind, const char *terms)
{
    /* Bare, the semicolons between a mesh's settings would seem to end the clause. */
    return phrase_of("%s called %s%s%s", MEMBER(generation, rank), collective_name(kind),
                     terms[0] != '\0' ? " with " : "",
                     strchr(terms, ';') != NULL ? QUOTED(terms) : ESCAPED(terms));
}

/*
 * Checks the budget for an arrival that is already parked. Its data counts three times, because it
 * is copied twice on the way out.
 */
static bool check_budget(const struct instance *instance, const Wire__Arrive *arrive,
                         struct text *why)
{
    const struct budget *budget = &instance->channel->generation->job->budget;
    uint64_t bytes = arrive->n_payloads * sizeof(struct slot);
    for (size_t i = 0; i < arrive->n_payloads; i++) {
        bytes += arrive->payloads[i].len;
    }
    bool last = instance->arrived == instance->channel->size;
    return (last || budget_check_waits(budget, 0, why)) &&
           (bytes == 0 ||
            (budget_check_memory(budget, 3 * bytes + 2 * instance->offered.size, SHARE_WORKING,
                                 why) &&
             budget_check_journal(budget, bytes + instance->offered.size, SHARE_WORKING, why)));
}

/* Returns false, and sets `failure`, if the arrival fails the instance. */
static bool contribute(const struct call *call, struct instance *instance,
                       const Wire__Request *request, struct outcome **failure)
{
    const Wire__Arrive *arrive = request->arrive;
    const struct generation *generation = instance->channel->generation;
    uint32_t caller = instance->channel->members[arrive->ranks[0]];
    struct text why;
    if (request->cancel) {
        *failure = cancellation(call, generation_asker(call, request));
    } else if (arrive->failure[0] != '\0') {
        *failure = diagnose_fault(instance, arrive->ranks[0], arrive->failure);
    } else if (arrive->kind != instance->kind || strcmp(arrive->terms, instance->terms) != 0) {
        *failure = diagnose_mismatch(
            instance, instance->opener,
            phrase_side(generation, instance->opener, instance->kind, instance->terms).chars,
            caller, phrase_side(generation, caller, arrive->kind, arrive->terms).chars);
    } else if (!check_budget(instance, arrive, &why)) {
        *failure = outcome_failure(WIRE__CODE__TOO_LARGE, NULL, "%s failed: %s", INSTANCE(instance),
                                   why.chars);
    } else {
        return collective_gather(instance, arrive, failure);
    }
    return false;
}

static bool park(struct call *call, struct instance *instance, const Wire__Request *request)
{
    const Wire__Arrive *arrive = request->arrive;
    struct arrival *arrival = malloc(sizeof *arrival + arrive->n_ranks * sizeof *arrival->ranks);
    if (arrival == NULL || !set_picks(call, arrive)) {
        free(arrival);
        call_answer(call, NULL);
        return false;
    }
    arrival->instance = instance;
    arrival->rank_count = arrive->n_ranks;
    memcpy(arrival->ranks, arrive->ranks, arrive->n_ranks * sizeof *arrival->ranks);
    call_park(call, &ARRIVAL_WAIT, arrival, WAIT_FOREVER);
    call_charge(call, sizeof *arrival + arrive->n_ranks * sizeof *arrival->ranks);
    call->timeout_ms = request->timeout_ms;
    instance_limit(instance, request->timeout_ms);
    last_arrival_note(&instance->last_arrival, call_session(call)->participant,
                      instance->channel->members[arrive->ranks[arrive->n_ranks - 1]],
                      call->since_ms);
    list_append(&instance->calls, &call->in_line);
    return true;
}

static void enter(struct call *call, struct channel *channel, const Wire__Request *request)
{
    const Wire__Arrive *arrive = request->arrive;
    for (size_t i = 0; i < arrive->n_ranks; i++) {
        if (channel_has_lost(channel, arrive->ranks[i])) {
            CALL_FAIL(call, INVALID, "rank %u has already freed this group", arrive->ranks[i]);
            return;
        }
        if (channel->joined[arrive->ranks[i]] != channel->joined[arrive->ranks[0]]) {
            CALL_FAIL(call, UNEVEN, "these ranks are due at different instances; send them singly");
            return;
        }
    }
    struct instance *instance = channel_due(channel, arrive->ranks[0]);
    bool opening = instance == NULL;
    if (opening && !call_check_memory(call, 0, SHARE_HARD_LIMIT)) {
        return;
    }
    instance = opening ? instance_open(channel, arrive) : instance;
    if (instance == NULL) {
        call_answer(call, NULL);
        return;
    }
    for (size_t i = 0; i < arrive->n_ranks; i++) {
        instance_join(instance, arrive->ranks[i]);
    }
    struct outcome *failure = NULL;
    if (instance->state == INSTANCE_FAILED) {
        instance_answer_latecomer(instance, call);
    } else if (park(call, instance, request) && contribute(call, instance, request, &failure)) {
        instance_charge(instance);
        instance_review(instance, opening);
    } else {
        instance_fail(instance, failure);
    }
}

void arrive_handle(struct call *call, const Wire__Request *request)
{
    const Wire__Arrive *arrive = request->arrive;
    struct generation *generation = generation_of(call, request);
    if (generation == NULL) {
        return;
    }
    if (generation->aborted != NULL) {
        call_answer(call, generation->aborted);
        return;
    }
    struct group_ref ref;
    struct text why;
    if (!check_fields(request, &why) || !group_ref_read(generation, arrive->group, &ref, &why) ||
        !check_ranks(call, &ref, arrive, &why)) {
        call_refuse(call, WIRE__CODE__INVALID, &why);
        return;
    }
    if (!generation->threads_settled) {
        generation_settle_threads(generation, 1); /* Channels hold ranks, which must stay. */
    }
    struct channel *channel = find_channel(call, &ref, arrive);
    if (channel != NULL && arrive->kind == WIRE__ARRIVE__KIND__CREATE) {
        channel = check_creation(call, channel, &ref, arrive);
    }
    if (channel != NULL) {
        enter(call, channel, request);
        channel_prune(channel);
    }
}
