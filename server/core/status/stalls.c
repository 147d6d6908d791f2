/* Compares workers' positions in their process groups to find stalls and their suspects. */
#include "server/core/status/stalls.h"

#include <inttypes.h>

#include "server/core/job.h"
#include "server/core/status/diagnosis.h"
#include "server/core/status/samples.h"

#define STATE(name) WIRE__WORKER_SAMPLE__STATE__##name

enum {
    /* This long after a wait began, every worker that stalled with it has reported. */
    SETTLED_MS = 6000,
    /* After a failure, reports come sooner, because launchers are asked for them. */
    FAILURES_SETTLED_MS = 1000,
    /* Bounds the work if ranks wait in many large groups. */
    WAITS_FOR_EACH_RANK = 8,
    SPARE_PLACES = 1 << 16
};

/* How surely a rank keeps the others waiting. Only the surest are named. */
enum suspicion {
    SUSPICION_NONE,
    SUSPICION_SLIGHT, /* It has died silently, as gloo does when it is sent more than it expects. */
    SUSPICION_UNKNOWN, /* It is running, and may have been through the collective. */
    SUSPICION_GONE,
    SUSPICION_CERTAIN,
    SUSPICION_FAILED, /* Its own exception explains the wait, whoever else is late. */
};

/* A collective that one rank has entered and not finished. */
struct pending_collective {
    const Wire__GroupPosition *position;
    uint32_t rank;
};

struct stall_search {
    const struct generation *generation;
    struct arena *arena;
    int64_t places;
    bool has_failures;
    bool awaits_news; /* A stall was left out, since it is too early to say. */
};

/* A worker that has failed by itself waits for nothing, whatever it had entered. */
static bool may_wait(const struct generation *generation, uint32_t rank)
{
    Wire__WorkerSample__State state = sample_of(generation, rank)->state;
    return generation_is_alive(generation, rank) &&
           (state == STATE(STALLED) || state == STATE(BYSTANDER));
}

static const Wire__GroupPosition *position_in(const Wire__WorkerSample *worker, const char *id)
{
    for (size_t i = 0; i < worker->n_groups; i++) {
        if (strcmp(worker->groups[i]->id, id) == 0) {
            return worker->groups[i];
        }
    }
    return NULL;
}

static bool is_blocked(const Wire__WorkerSample *worker)
{
    bool blocked = worker->blocked_in[0] != '\0';
    for (size_t i = 0; i < worker->n_groups; i++) {
        blocked |= worker->groups[i]->blocked;
    }
    return blocked;
}

bool stall_blocks(const struct stall *stall, const struct generation *generation, uint32_t rank)
{
    /* With every rank waiting, a transfer may be under way, which would free both its ends. */
    return stall->position != NULL
               ? position_in(sample_of(generation, rank), stall->position->id)->blocked
               : stall->kind == STALL_MISSING;
}

/* ---- Suspects ---- */

static enum suspicion suspicion_of(const struct stall *stall, const struct generation *generation,
                                   uint32_t rank)
{
    const Wire__WorkerSample *worker = sample_of(generation, rank);
    if (!generation_is_alive(generation, rank)) {
        return SUSPICION_GONE;
    }
    if (worker->state == STATE(RUNNING)) {
        return SUSPICION_UNKNOWN;
    }
    if (worker->state == STATE(FAILED)) {
        return SUSPICION_FAILED;
    }
    bool is_bystander = worker->state == STATE(BYSTANDER);
    if (stall->position == NULL) {
        return is_bystander || (may_wait(generation, rank) && is_blocked(worker))
                   ? SUSPICION_NONE
                   : SUSPICION_CERTAIN;
    }
    if (is_bystander) {
        return worker->n_groups == 0 && worker->exception[0] == '\0' ? SUSPICION_SLIGHT
                                                                     : SUSPICION_NONE;
    }
    const Wire__GroupPosition *own = position_in(worker, stall->position->id);
    bool has_entered = own != NULL && own->entered >= stall->position->pending;
    return has_entered ? SUSPICION_NONE : SUSPICION_CERTAIN;
}

static struct rank_array array_new(struct stall_search *search, size_t capacity)
{
    search->places -= (int64_t)capacity;
    return (struct rank_array){.items = arena_alloc(search->arena, capacity * sizeof(uint32_t))};
}

static bool is_settled(const struct stall_search *search, const struct stall *stall)
{
    return search->generation->job->core->now_ms >=
           stall->since_ms + (search->has_failures ? FAILURES_SETTLED_MS : SETTLED_MS);
}

/*
 * Returns whether enough ranks have reported to name a suspect. Until all members have, a bystander
 * can look like the culprit.
 */
static bool can_report(struct stall_search *search, const struct ranks *members,
                       const struct stall *stall)
{
    if (is_settled(search, stall)) {
        return true;
    }
    RANKS_EACH (each, members) {
        if (suspicion_of(stall, search->generation, each.rank) == SUSPICION_UNKNOWN) {
            search->awaits_news = true;
            return false;
        }
    }
    return true;
}

/* Returns false if out of memory. */
static bool find_missing(struct stall_search *search, const struct ranks *members,
                         struct stall *stall)
{
    stall->suspects = array_new(search, members->count);
    if (stall->suspects.items == NULL) {
        return false;
    }
    enum suspicion surest = SUSPICION_NONE;
    RANKS_EACH (each, members) {
        enum suspicion own = suspicion_of(stall, search->generation, each.rank);
        if (own > surest) {
            surest = own;
            stall->suspects.count = 0;
        }
        if (own == surest && own != SUSPICION_NONE) {
            stall->suspects.items[stall->suspects.count++] = each.rank;
        }
    }
    qsort(stall->suspects.items, stall->suspects.count, sizeof(uint32_t), compare_uint32);
    stall->kind = surest != SUSPICION_NONE ? STALL_MISSING : STALL_ENTERED;
    return true;
}

static int compare_calls(const Wire__GroupPosition *a, const Wire__GroupPosition *b)
{
    int order = strcmp(a->operation, b->operation);
    return order != 0 ? order : strcmp(a->size, b->size);
}

/*
 * Finds the ranks whose call differs from the commonest, and returns whether there are any. On a
 * tie, all ranks are suspects. `calls` must be sorted.
 */
static bool find_odd(struct stall_search *search, const struct pending_collective *calls,
                     size_t count, struct stall *stall)
{
    size_t most = 0;
    bool tied = false;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && compare_calls(calls[first].position, calls[end].position) == 0) {
            end++;
        }
        tied = end - first == most || (tied && end - first < most);
        if (end - first > most) {
            most = end - first;
            stall->position = calls[first].position;
        }
    }
    stall->suspects = array_new(search, most < count ? count : 0);
    for (size_t i = 0; i < count && most < count && stall->suspects.items != NULL; i++) {
        bool is_odd = compare_calls(calls[i].position, stall->position) != 0;
        if (is_odd || tied) {
            stall->suspects.items[stall->suspects.count++] = calls[i].rank;
        }
        if (is_odd && stall->odd_position == NULL) {
            stall->odd_position = calls[i].position;
        }
    }
    if (stall->suspects.count > 0) {
        qsort(stall->suspects.items, stall->suspects.count, sizeof(uint32_t), compare_uint32);
        stall->kind = STALL_MISMATCH;
    }
    return stall->suspects.count > 0;
}

/* ---- Stalls ---- */

static void add_waiting(const struct generation *generation, struct stall *stall, uint32_t rank)
{
    stall->waiting.items[stall->waiting.count++] = rank;
    stall->since_ms = MIN(stall->since_ms, sample_since_ms(generation, rank));
}

/* Fills `stall` from the calls of one collective. Returns false if it cannot be reported yet. */
static bool describe_collective(struct stall_search *search, const struct pending_collective *calls,
                                size_t count, struct stall *stall)
{
    *stall = (struct stall){.since_ms = UINT64_MAX, .waiting = array_new(search, count)};
    if (stall->waiting.items == NULL) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        add_waiting(search->generation, stall, calls[i].rank);
    }
    qsort(stall->waiting.items, count, sizeof(uint32_t), compare_uint32);
    bool differ = find_odd(search, calls, count, stall);
    stall->operation = stall->position->operation;
    struct ranks members = {0};
    return ranks_read_subset(stall->position->members, search->generation->size, &members) &&
           (differ || find_missing(search, &members, stall)) && can_report(search, &members, stall);
}

/* Sends and receives name no peer, so any rank that waits for nothing may be the one. */
static bool describe_unnumbered(struct stall_search *search, struct stall *stall)
{
    const struct generation *generation = search->generation;
    *stall = (struct stall){.since_ms = UINT64_MAX, .waiting = array_new(search, generation->size)};
    for (uint32_t rank = 0; rank < generation->size && stall->waiting.items != NULL; rank++) {
        const char *operation = sample_of(generation, rank)->blocked_in;
        if (may_wait(generation, rank) && operation[0] != '\0') {
            stall->operation = stall->operation != NULL ? stall->operation : operation;
            add_waiting(generation, stall, rank);
        }
    }
    const struct ranks *all = RANK_RANGE(0, generation->size);
    return stall->waiting.count > 0 && find_missing(search, all, stall) &&
           can_report(search, all, stall);
}

static int compare_pending(const void *left, const void *right)
{
    const Wire__GroupPosition *a = ((const struct pending_collective *)left)->position;
    const Wire__GroupPosition *b = ((const struct pending_collective *)right)->position;
    int order = strcmp(a->id, b->id);
    order = order != 0 ? order : COMPARE(a->pending, b->pending);
    return order != 0 ? order : compare_calls(a, b);
}

/* Counts the pending collectives, and lists them in `all` unless that is NULL. */
static size_t list_pending(const struct generation *generation, struct pending_collective *all)
{
    size_t count = 0;
    for (uint32_t rank = 0; rank < generation->size; rank++) {
        const Wire__WorkerSample *worker = sample_of(generation, rank);
        for (size_t i = 0; i < worker->n_groups && may_wait(generation, rank); i++) {
            if (worker->groups[i]->pending != 0 && all != NULL) {
                all[count] = (struct pending_collective){worker->groups[i], rank};
            }
            count += worker->groups[i]->pending != 0;
        }
    }
    return count;
}

/* Returns whether any worker has stalled. */
static bool scan_samples(struct stall_search *search)
{
    const struct generation *generation = search->generation;
    bool any = false;
    for (uint32_t i = 0; i < generation->participant_count; i++) {
        const struct participant *participant = generation->participants[i];
        for (uint32_t at = 0; participant->sample != NULL && at < participant->count; at++) {
            any |= may_wait(generation, participant->first + at);
            Wire__WorkerSample__State state = sample_of(generation, participant->first + at)->state;
            search->has_failures |= state == STATE(BYSTANDER) || state == STATE(FAILED);
        }
    }
    return any;
}

struct stalls stalls_find(const struct generation *generation, struct arena *arena)
{
    struct stall_search search = {generation, arena,
                                  .places = (int64_t)generation->size * WAITS_FOR_EACH_RANK +
                                            SPARE_PLACES};
    /* PyTorch's ranks are processes. */
    if (generation->threads > 1 || !scan_samples(&search)) {
        return (struct stalls){0};
    }
    size_t count = list_pending(generation, NULL);
    struct pending_collective *all = arena_alloc(arena, (count + 1) * sizeof *all);
    struct stalls stalls = {.items = arena_alloc(arena, (count + 1) * sizeof *stalls.items)};
    if (all == NULL || stalls.items == NULL) {
        return (struct stalls){0};
    }
    list_pending(generation, all);
    qsort(all, count, sizeof *all, compare_pending);
    /* A group's later collectives only wait for its oldest. */
    for (size_t first = 0, end = 0; first < count && search.places > 0; first = end) {
        size_t oldest = 0;
        for (; end < count && strcmp(all[end].position->id, all[first].position->id) == 0; end++) {
            oldest += all[end].position->pending == all[first].position->pending;
        }
        stalls.count +=
            describe_collective(&search, all + first, oldest, &stalls.items[stalls.count]);
    }
    stalls.count += describe_unnumbered(&search, &stalls.items[stalls.count]);
    /* A rank that these stalls lack may be waiting in the stall that was left out. */
    bool can_tell = !search.awaits_news;
    for (size_t i = 0; i < stalls.count; i++) {
        can_tell |= is_settled(&search, &stalls.items[i]);
    }
    return can_tell ? stalls : (struct stalls){0};
}

bool stalls_may_gain_members(const struct generation *generation)
{
    uint64_t now_ms = generation->job->core->now_ms;
    bool is_any_busy = false;
    for (uint32_t rank = 0; rank < generation->size; rank++) {
        const Wire__WorkerSample *worker = sample_of(generation, rank);
        bool is_waiting = may_wait(generation, rank) && is_blocked(worker);
        if (worker->state == STATE(FAILED) ||
            (is_waiting && now_ms >= sample_since_ms(generation, rank) + FAILURES_SETTLED_MS)) {
            return false;
        }
        is_any_busy |= may_wait(generation, rank) && worker->state == STATE(STALLED) && !is_waiting;
    }
    return is_any_busy;
}

/* ---- In words ---- */

struct phrase phrase_stall(const struct stall *stall)
{
    const Wire__GroupPosition *position = stall->position;
    return position != NULL
               ? phrase_of("%s %" PRIu64 " of group %s", ESCAPED(stall->operation),
                           position->pending, QUOTED(position->name))
               : phrase_of("rank %u's %s", stall->waiting.items[0], ESCAPED(stall->operation));
}

/* Adds the ranks that have entered the same as `call`, and what that is. */
static void add_side(const struct stall *stall, const struct generation *generation,
                     const Wire__GroupPosition *call, struct text *text)
{
    struct ranks ranks = {0};
    for (uint32_t i = 0; i < stall->waiting.count; i++) {
        uint32_t rank = stall->waiting.items[i];
        if (compare_calls(position_in(sample_of(generation, rank), call->id), call) == 0) {
            ranks_add(&ranks, rank);
        }
    }
    diagnose_ranks(generation, &ranks, text);
    text_add(text, " entered %s%s%s", ESCAPED(call->operation), call->size[0] != '\0' ? " of " : "",
             ESCAPED(call->size));
    ranks_free(&ranks);
}

void stall_add_reason(const struct stall *stall, const struct generation *generation,
                      const struct ranks *suspects, struct text *text)
{
    if (stall->kind == STALL_MISMATCH) {
        text_add(text, ", as its ranks disagree: ");
        add_side(stall, generation, stall->odd_position, text);
        text_add(text, ", but ");
        add_side(stall, generation, stall->position, text);
    } else if (stall->kind == STALL_ENTERED) {
        text_add(text, stall->position != NULL ? ", though every member has entered it"
                                               : ", and every other rank is waiting too");
    } else {
        text_add(text, " for ");
        diagnose_ranks(generation, suspects, text);
    }
}
