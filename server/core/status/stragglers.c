/* Compares the times at which ranks entered sampled collectives, and counts who came last. */
#include "server/core/status/stragglers.h"

#include "server/core/job.h"

enum {
    KEPT_COLLECTIVES = 64,
    GROUPS_FOR_EACH_RANK = 8,
    /* How far a launcher's clock may have fallen behind ours since its last sample. */
    DRIFT_US = 200,
    CLOCK_STEP_US = 1000 * 1000
};

struct sampled_collective {
    uint64_t number;
    uint32_t arrived;
    uint32_t last_rank;
    int64_t last_us;
    /* The latest arrivals of any other rank, and of one on another node. INT64_MIN for none. */
    int64_t other_rank_us, other_node_us;
};

struct sampled_group {
    struct table_link by_id;
    struct list link;
    struct charge charge;
    struct sampled_collective collectives[KEPT_COLLECTIVES]; /* A ring, indexed by number. */
    char id[];
};

void stragglers_clear(struct stragglers *stragglers)
{
    if (stragglers->groups_by_id.count > 0) {
        LIST_EACH (struct sampled_group, group, &stragglers->groups, link) {
            charge_clear(&group->charge);
            free(group);
        }
        table_clear(&stragglers->groups_by_id);
    }
}

/* Finds or makes a group. Returns NULL if there is no room for it. */
static struct sampled_group *find_group(struct generation *generation, const char *id)
{
    struct stragglers *stragglers = &generation->stragglers;
    struct budget *budget = &generation->job->budget;
    if (stragglers->groups_by_id.count == 0) {
        table_init(&stragglers->groups_by_id, &generation->groups_by_id.seed);
        list_init(&stragglers->groups);
    }
    size_t length = strlen(id);
    struct sampled_group *group =
        TABLE_FIND(&stragglers->groups_by_id, id, length, struct sampled_group, by_id);
    size_t bytes = sizeof *group + length;
    if (group == NULL && budget_has_room(budget, bytes, SHARE_CACHING) &&
        stragglers->groups_by_id.count < (size_t)generation->size * GROUPS_FOR_EACH_RANK &&
        (group = calloc(1, bytes)) != NULL) {
        memcpy(group->id, id, length);
        charge_set(&group->charge, budget->memory, bytes);
        table_add(&stragglers->groups_by_id, &group->by_id, group->id, length);
        list_append(&stragglers->groups, &group->link);
    }
    return group;
}

static void add_arrival(const struct generation *generation, struct sampled_collective *collective,
                        uint32_t rank, int64_t at_us)
{
    if (collective->arrived++ == 0) {
        collective->last_rank = rank;
        collective->last_us = at_us;
        collective->other_rank_us = collective->other_node_us = INT64_MIN;
        return;
    }
    int64_t earlier_us = MIN(at_us, collective->last_us);
    collective->other_rank_us = MAX(collective->other_rank_us, earlier_us);
    if (generation_participant(generation, rank)->node !=
        generation_participant(generation, collective->last_rank)->node) {
        collective->other_node_us = MAX(collective->other_node_us, earlier_us);
    }
    if (at_us > collective->last_us) {
        collective->last_rank = rank;
        collective->last_us = at_us;
    }
}

/*
 * Collectives overlap, so one's delay is capped at the time since the last rank entered the one
 * before.
 */
static void count_delay(struct generation *generation, const struct sampled_collective *collective,
                        const struct sampled_collective *before, uint64_t weight)
{
    int64_t others_us = collective->other_node_us != INT64_MIN ? collective->other_node_us
                                                               : collective->other_rank_us;
    int64_t delay_us = collective->last_us - MAX(others_us, before->last_us);
    timings_note_last(generation, collective->last_rank, weight,
                      (uint64_t)MAX(delay_us, 0) * weight);
}

static void note_arrivals(struct generation *generation, const Wire__Arrivals *arrivals,
                          int64_t offset_us)
{
    struct sampled_group *group = find_group(generation, arrivals->group);
    size_t gaps = MIN(arrivals->n_gaps_us, KEPT_COLLECTIVES - 1);
    uint64_t weight = MAX((MIN(arrivals->stands_for, UINT32_MAX) + gaps / 2) / MAX(gaps, 1), 1);
    int64_t at_us = (int64_t)(arrivals->first_us & INT64_MAX >> 2) + offset_us;
    for (size_t i = 0; group != NULL && i <= gaps; i++) {
        uint64_t number = arrivals->first + i;
        struct sampled_collective *collective = &group->collectives[number % KEPT_COLLECTIVES];
        const struct sampled_collective *before =
            &group->collectives[(number - 1) % KEPT_COLLECTIVES];
        at_us += i > 0 ? (int64_t)MIN(arrivals->gaps_us[i - 1], UINT32_MAX) : 0;
        if (collective->number != number) {
            *collective = (struct sampled_collective){.number = number};
        }
        add_arrival(generation, collective, arrivals->rank, at_us);
        if (collective->arrived == arrivals->group_size && before->number == number - 1 &&
            before->arrived == arrivals->group_size) {
            count_delay(generation, collective, before, weight);
        }
    }
}

/*
 * Estimates the offset of a launcher's clock. A message can be late but never early, so the
 * smallest difference is the best.
 */
static void compare_clocks(struct participant *participant, uint64_t now_ms, uint64_t sent_us)
{
    int64_t seen_us = (int64_t)now_ms * 1000 - (int64_t)(sent_us & INT64_MAX >> 2);
    bool is_known =
        participant->clock_offset_us != 0 && seen_us < participant->clock_offset_us + CLOCK_STEP_US;
    participant->clock_offset_us =
        is_known ? MIN(seen_us, participant->clock_offset_us + DRIFT_US) : seen_us;
}

void stragglers_note(struct generation *generation, struct participant *participant,
                     const Wire__NodeSample *sample)
{
    compare_clocks(participant, generation->job->core->now_ms, sample->sent_us);
    for (size_t i = 0; i < sample->n_arrivals && generation->threads == 1; i++) {
        const Wire__Arrivals *arrivals = sample->arrivals[i];
        if (arrivals->rank - participant->first < participant->count && arrivals->group_size > 1) {
            note_arrivals(generation, arrivals, participant->clock_offset_us);
        }
    }
}
