/* Records the phases of bring-up and the stragglers, and describes them in a status. */
#include "server/core/status/timings.h"

#include "server/core/status/diagnosis.h"
#include "server/core/status/parts.h"

enum {
    MOST_STRAGGLERS = 8
};

void timings_on_forming(struct generation *generation)
{
    struct phase *phase = &generation->timings.phases[PHASE_JOINING];
    phase->from_ms = phase->to_ms = generation->job->core->now_ms;
    /* A spare has waited since long before the restart that it joins. */
    const struct generation *before = generation->job->generation;
    uint64_t earliest_ms = before != NULL ? before->timings.ended_ms : 0;
    for (uint32_t i = 0; i < generation->participant_count; i++) {
        const struct participant *participant = generation->participants[i];
        phase->from_ms = MIN(phase->from_ms, MAX(participant->call->since_ms, earliest_ms));
        phase->last =
            i == 0 || participant->arrival > phase->last->arrival ? participant : phase->last;
    }
}

void timings_on_worker(struct generation *generation, const struct participant *participant)
{
    struct phase *phases = generation->timings.phases;
    if (phases[PHASE_JOINING].last != NULL) {
        phases[PHASE_STARTING] = (struct phase){.from_ms = phases[PHASE_JOINING].to_ms,
                                                .to_ms = generation->job->core->now_ms,
                                                .last = participant};
    }
}

static void add_phase(struct timings *timings, const struct instance *instance, uint64_t now_ms)
{
    struct phase *phase = &timings->phases[FIRST_COLLECTIVE];
    while (phase->last != NULL) {
        phase++;
    }
    char *name = strdup(INSTANCE(instance));
    if (name != NULL) {
        *phase =
            (struct phase){name, instance->since_ms, now_ms, instance->last_arrival.participant};
    }
}

void timings_on_completion(const struct instance *instance)
{
    struct generation *generation = instance->channel->generation;
    struct timings *timings = &generation->timings;
    const struct last_arrival *last_arrival = &instance->last_arrival;
    if (instance->channel->size == generation->size &&
        timings->phases[PHASE_JOINING].last != NULL &&
        timings->phases[MOST_PHASES - 1].last == NULL) {
        add_phase(timings, instance, generation->job->core->now_ms);
    }
    if (instance->channel->size == generation->size) {
        recovery_on_collective(generation, last_arrival->participant);
    }
    if (last_arrival->contested) {
        timings_note_last(generation, last_arrival->rank, 1,
                          (last_arrival->latest_ms - last_arrival->others_ms) * 1000);
    }
}

void timings_note_last(struct generation *generation, uint32_t rank, uint64_t times,
                       uint64_t delay_us)
{
    struct timings *timings = &generation->timings;
    if (timings->by_node == NULL) {
        timings->by_node = calloc(generation->node_count, sizeof *timings->by_node);
    }
    if (timings->by_node == NULL) {
        return;
    }
    struct lateness *node = &timings->by_node[generation_participant(generation, rank)->node];
    timings->collectives += times;
    node->times += times;
    node->delay_us += delay_us;
    /* Boyer and Moore's majority vote. */
    if (rank == node->rank) {
        node->lead_us += delay_us;
    } else if (delay_us >= node->lead_us) {
        node->rank = rank;
        node->lead_us = delay_us - node->lead_us;
    } else {
        node->lead_us -= delay_us;
    }
}

static bool is_slower(const struct lateness *node, const struct lateness *other)
{
    return node->delay_us != other->delay_us ? node->delay_us > other->delay_us
                                             : node->times > other->times;
}

static void add_stragglers(struct arena *arena, const struct generation *generation,
                           Wire__JobStatus *status)
{
    const struct lateness *slowest[MOST_STRAGGLERS + 1];
    size_t count = 0;
    for (uint32_t i = 0; i < generation->node_count; i++) {
        const struct lateness *node = &generation->timings.by_node[i];
        if (node->times == 0) {
            continue;
        }
        size_t at = count;
        for (; at > 0 && is_slower(node, slowest[at - 1]); at--) {
            slowest[at] = slowest[at - 1];
        }
        slowest[at] = node;
        count = MIN(count + 1, MOST_STRAGGLERS);
    }
    status->stragglers = NEW_LIST(arena, count);
    for (size_t i = 0; i < count && !arena->exhausted; i++) {
        Wire__Straggler row = WIRE__STRAGGLER__INIT;
        row.host = wire_string(generation_participant(generation, slowest[i]->rank)->host);
        row.rank = slowest[i]->rank;
        row.times = slowest[i]->times;
        row.delay_ms = slowest[i]->delay_us / 1000;
        status->stragglers[status->n_stragglers++] = arena_copy(arena, &row, sizeof row);
    }
}

void timings_describe(struct arena *arena, const struct generation *generation,
                      Wire__JobStatus *status)
{
    static const char *const NAMES[FIRST_COLLECTIVE] = {"joining", "starting workers"};
    const struct timings *timings = &generation->timings;
    status->collectives = timings->collectives;
    if (timings->by_node != NULL) {
        add_stragglers(arena, generation, status);
    }
    status->bringup = NEW_LIST(arena, MOST_PHASES);
    for (size_t i = 0; i < MOST_PHASES && !arena->exhausted; i++) {
        const struct phase *phase = &timings->phases[i];
        if (phase->last != NULL) {
            Wire__Phase row = WIRE__PHASE__INIT;
            row.name = i < FIRST_COLLECTIVE ? wire_string(NAMES[i]) : phase->name;
            row.start_ms = phase->from_ms - timings->phases[PHASE_JOINING].from_ms;
            row.took_ms = phase->to_ms - phase->from_ms;
            row.last_host = wire_string(phase->last->host);
            status->bringup[status->n_bringup++] = arena_copy(arena, &row, sizeof row);
        }
    }
}

void timings_free(struct timings *timings)
{
    for (size_t i = FIRST_COLLECTIVE; i < MOST_PHASES; i++) {
        free(timings->phases[i].name);
    }
    free(timings->by_node);
}
