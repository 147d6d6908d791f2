/* The part of a status that lists a job's oldest waits. */
#include "server/core/groups/collective.h"
#include "server/core/status/diagnosis.h"
#include "server/core/status/parts.h"
#include "server/core/status/samples.h"

enum {
    MOST_WAITS = 16,
    /* Describing a wait takes time for each rank of its group, so a huge job shows fewer. */
    MOST_PLACES = 1 << 18
};

/* One wait to describe. At most one of the pointers is set, and none for a join. */
struct wait {
    uint64_t since_ms;
    const struct instance *instance;
    const struct stall *stall;
    const struct waiter *waiter;
};

/* Keeps the oldest waits, because they explain the others. */
struct waits {
    struct wait oldest[MOST_WAITS];
    size_t count;
};

static void note_wait(struct waits *waits, struct wait wait)
{
    size_t at = MIN(waits->count, MOST_WAITS);
    waits->count++;
    for (; at > 0 && waits->oldest[at - 1].since_ms > wait.since_ms; at--) {
        if (at < MOST_WAITS) {
            waits->oldest[at] = waits->oldest[at - 1];
        }
    }
    if (at < MOST_WAITS) {
        waits->oldest[at] = wait;
    }
}

/* All who wait for one key are one wait. */
static void note_key_waits(struct waits *waits, const struct keyspace *space)
{
    LIST_EACH (struct waiter, waiter, &space->waiters, in_space) {
        if (waiter->kind != KEY_WATCH && !waiter_entry(waiter)->reported) {
            waiter_entry(waiter)->reported = true;
            note_wait(waits, (struct wait){.since_ms = waiter->call->since_ms, .waiter = waiter});
        }
    }
    LIST_EACH (struct waiter, waiter, &space->waiters, in_space) {
        waiter_entry(waiter)->reported = false;
    }
}

static void describe_instance(struct arena *arena, const struct instance *instance,
                              Wire__WaitStatus *row, struct text *text)
{
    struct ranks waiting = {0};
    struct ranks missing = {0};
    diagnose_attendance(instance, true, &waiting);
    diagnose_attendance(instance, false, &missing);
    text_add(text, "%s has waited %s for ", INSTANCE(instance), DURATION(row->waited_ms));
    diagnose_missing(instance->channel->generation, &missing, text);
    row->name = wire_string(instance->channel->name);
    row->kind = wire_string(collective_name(instance->kind));
    row->group = wire_string(instance->channel->label);
    row->missing_count = missing.count;
    row->waiting = status_take_ranks(arena, &waiting, MOST_RUNS);
    row->missing = status_take_ranks(arena, &missing, MOST_RUNS);
}

static void describe_stall(struct arena *arena, const struct rank_states *states,
                           const struct stall *stall, Wire__WaitStatus *row, struct text *text)
{
    struct ranks waiting = ranks_of_array(stall->waiting.items, stall->waiting.count);
    struct ranks missing = ranks_of_array(stall->suspects.items, stall->suspects.count);
    text_add(text, "%s has waited %s", STALL(stall), DURATION(row->waited_ms));
    stall_add_reason(stall, states->generation, &missing, text);
    if (states->shows_stacks && stall->kind == STALL_MISSING) {
        sample_add_location(states->generation, &missing, stall->since_ms, text);
    }
    row->name = row->kind = wire_string(stall->operation);
    row->group = wire_string(stall->position != NULL ? stall->position->name : NULL);
    row->missing_count = missing.count;
    row->waiting = status_take_ranks(arena, &waiting, MOST_RUNS);
    row->missing = status_take_ranks(arena, &missing, MOST_RUNS);
}

static uint32_t places_of(const struct wait *wait, uint32_t world_size)
{
    if (wait->stall != NULL) {
        return wait->stall->waiting.count + wait->stall->suspects.count;
    }
    return wait->instance != NULL ? wait->instance->channel->size : world_size;
}

static void describe_key_wait(struct arena *arena, const struct waiter *first,
                              Wire__WaitStatus *row, struct text *text)
{
    const struct entry *entry = waiter_entry(first);
    struct ranks waiting = {0};
    size_t clients = 0;
    LIST_EACH (struct waiter, waiter, &first->space->waiters, in_space) {
        bool same = waiter->kind != KEY_WATCH && waiter_entry(waiter) == entry;
        clients += same ? 1 : 0;
        if (same && waiter->asker >= 0) {
            ranks_add(&waiting, (uint32_t)waiter->asker);
        }
    }
    ranks_sort(&waiting);
    text_add(text, "%s %s waited %s for ",
             waiting.count > 0 ? RANKS(&waiting) : PHRASE("%zu client%s", clients, PLURAL(clients)),
             (waiting.count > 0 ? waiting.count : clients) == 1 ? "has" : "have",
             DURATION(row->waited_ms));
    const struct ranks *missing = diagnose_waiter(first, text);
    row->name = status_name_of_key(arena, entry);
    row->kind = wire_string("key");
    row->missing_count = missing->count;
    row->waiting = status_take_ranks(arena, &waiting, MOST_RUNS);
    row->missing = status_copy_ranks(arena, missing);
}

static void describe_join(struct arena *arena, const struct job *job, Wire__WaitStatus *row,
                          struct text *text)
{
    struct ranks missing = {0};
    text_add(text, "the join has waited %s for ", DURATION(row->waited_ms));
    rendezvous_describe(job, &missing, text);
    row->name = row->kind = wire_string("join");
    row->missing_count = missing.count;
    row->missing = status_take_ranks(arena, &missing, MOST_RUNS);
}

void status_add_waits(struct arena *arena, const struct job *job, const struct rank_states *states,
                      Wire__JobStatus *status)
{
    const struct generation *generation = job_running(job);
    struct waits waits = {0};
    if (job->rendezvous.wait_count > 0) {
        note_wait(&waits, (struct wait){.since_ms = job->rendezvous.since_ms});
    }
    note_key_waits(&waits, &job->keys);
    if (generation != NULL) {
        note_key_waits(&waits, &generation->keys);
        LIST_EACH (struct channel, channel, &generation->channels, in_generation) {
            LIST_EACH (struct instance, instance, &channel->instances, in_channel) {
                if (instance->state == INSTANCE_OPEN) {
                    note_wait(&waits,
                              (struct wait){.since_ms = instance->since_ms, .instance = instance});
                }
            }
        }
    }
    for (size_t i = 0; states != NULL && i < states->stalls.count; i++) {
        const struct stall *stall = &states->stalls.items[i];
        note_wait(&waits, (struct wait){.since_ms = stall->since_ms, .stall = stall});
    }
    status->wait_count = (uint32_t)waits.count;
    status->waits = NEW_LIST(arena, MOST_WAITS);
    uint64_t places = 0;
    for (size_t i = 0; i < MIN(waits.count, MOST_WAITS) && places < MOST_PLACES; i++) {
        const struct wait *wait = &waits.oldest[i];
        places += places_of(wait, status->world_size);
        Wire__WaitStatus *row = NEW(arena, wait_status);
        if (arena->exhausted) {
            return;
        }
        struct text text = {0};
        row->waited_ms = job->core->now_ms - wait->since_ms;
        if (wait->instance != NULL) {
            describe_instance(arena, wait->instance, row, &text);
        } else if (wait->stall != NULL) {
            describe_stall(arena, states, wait->stall, row, &text);
        } else if (wait->waiter != NULL) {
            describe_key_wait(arena, wait->waiter, row, &text);
        } else {
            describe_join(arena, job, row, &text);
        }
        row->message = arena_string(arena, text.chars);
        status->waits[status->n_waits++] = row;
    }
}
