/*
 * Chooses the pairs of each round of measurements. A few units try all pairs. With many, neighbours
 * go first, which finds every island if the hints are right. Later rounds test the hints: each
 * cluster is paired with as many others as it has units, so a scattered island is found ever
 * faster. Those rounds go on for as long as they change the clusters.
 */
#include "layout/pairing.h"

#include <stdlib.h>
#include <string.h>

enum {
    FEW_UNITS = 16,
    /* Each unit meets both neighbours twice, so that one bad measurement cuts no island in two. */
    NEIGHBOUR_ROUNDS = 4,
    MOST_ROUNDS_PER_DOUBLING = 16
};

struct unit_state {
    uint32_t next_member;
    /* Only a cluster's first unit uses the rest. */
    uint32_t first_member, first_free;
    uint32_t met_by; /* The last cluster that was found to have met this one. */
};

static uint32_t doublings(uint32_t count)
{
    return 32 - (uint32_t)__builtin_clz(count - 1);
}

uint32_t pairing_most_rounds(uint32_t unit_count)
{
    return unit_count <= FEW_UNITS ? (unit_count - 1) | 1
                                   : MOST_ROUNDS_PER_DOUBLING * doublings(unit_count);
}

bool pairing_init(struct pairing *pairing, uint32_t unit_count)
{
    *pairing = (struct pairing){
        .unit_count = unit_count,
        .clusters = calloc(unit_count, sizeof(uint32_t)),
        .partners = calloc((size_t)unit_count * pairing_most_rounds(unit_count), sizeof(uint32_t)),
        .shuffled = calloc(unit_count, sizeof(uint32_t)),
        .open = calloc(unit_count, sizeof(uint32_t)),
        .states = calloc(unit_count, sizeof(struct unit_state)),
    };
    return pairing->clusters && pairing->partners && pairing->shuffled && pairing->open &&
           pairing->states;
}

void pairing_free(struct pairing *pairing)
{
    free(pairing->clusters);
    free(pairing->partners);
    free(pairing->shuffled);
    free(pairing->open);
    free(pairing->states);
}

static uint32_t *partners_in(const struct pairing *pairing, uint32_t round)
{
    return pairing->partners + (size_t)round * pairing->unit_count;
}

static void pair(const struct pairing *pairing, uint32_t unit, uint32_t other)
{
    partners_in(pairing, pairing->round)[unit] = other;
    partners_in(pairing, pairing->round)[other] = unit;
}

/* A round-robin tournament, by the circle method. */
static void pair_round_robin(const struct pairing *pairing)
{
    uint32_t circle = pairing_most_rounds(pairing->unit_count);
    for (uint32_t unit = 0; unit < circle; unit++) {
        uint32_t other = (circle + pairing->round - unit) % circle;
        if (other != unit || circle < pairing->unit_count) {
            pair(pairing, unit, other != unit ? other : circle);
        }
    }
}

static void pair_neighbours(const struct pairing *pairing)
{
    for (uint32_t unit = pairing->round % 2; unit + 1 < pairing->unit_count; unit += 2) {
        pair(pairing, unit, unit + 1);
    }
}

/* Every rank must draw the same order, so the generator is Knuth's MMIX and has no seed. */
static void shuffle(struct pairing *pairing)
{
    for (uint32_t i = 0; i < pairing->unit_count; i++) {
        pairing->random = pairing->random * 6364136223846793005U + 1442695040888963407U;
        uint32_t j = (uint32_t)(pairing->random >> 32) % (i + 1);
        pairing->shuffled[i] = pairing->shuffled[j];
        pairing->shuffled[j] = i;
    }
}

/* Lists each cluster's members, and the clusters in `open`. Returns how many those are. */
static uint32_t list_clusters(const struct pairing *pairing)
{
    uint32_t count = 0;
    memset(pairing->states, 0xff, pairing->unit_count * sizeof *pairing->states);
    for (uint32_t i = 0; i < pairing->unit_count; i++) {
        uint32_t unit = pairing->shuffled[i];
        struct unit_state *cluster = &pairing->states[pairing->clusters[unit]];
        pairing->states[unit].next_member = cluster->first_member;
        cluster->first_member = cluster->first_free = unit;
        if (pairing->clusters[unit] == unit) {
            pairing->open[count++] = unit;
        }
    }
    return count;
}

static void mark_met(const struct pairing *pairing, uint32_t cluster)
{
    struct unit_state *states = pairing->states;
    for (uint32_t unit = states[cluster].first_member; unit != UNPAIRED;
         unit = states[unit].next_member) {
        for (uint32_t round = 0; round < pairing->round; round++) {
            uint32_t partner = partners_in(pairing, round)[unit];
            if (partner != UNPAIRED) {
                states[pairing->clusters[partner]].met_by = cluster;
            }
        }
    }
}

static uint32_t take_free(const struct pairing *pairing, struct unit_state *cluster)
{
    uint32_t unit = cluster->first_free;
    cluster->first_free = pairing->states[unit].next_member;
    return unit;
}

/* Pairs clusters that have not met. Returns whether there were any. */
static bool pair_unmet(const struct pairing *pairing)
{
    bool any = false;
    uint32_t *open = pairing->open;
    for (uint32_t count = list_clusters(pairing); count > 1;) {
        uint32_t cluster = open[--count];
        struct unit_state *own = &pairing->states[cluster];
        mark_met(pairing, cluster);
        for (uint32_t i = count; i-- > 0 && own->first_free != UNPAIRED;) {
            struct unit_state *other = &pairing->states[open[i]];
            if (other->met_by != cluster) {
                pair(pairing, take_free(pairing, own), take_free(pairing, other));
                any = true;
            }
            if (other->first_free == UNPAIRED) {
                open[i] = open[--count];
            }
        }
    }
    return any;
}

/* Pairs the idle units too, which may find a faster link or correct a bad measurement. */
static void pair_the_rest(const struct pairing *pairing)
{
    uint32_t waiting = UNPAIRED;
    for (uint32_t i = 0; i < pairing->unit_count; i++) {
        uint32_t unit = pairing->shuffled[i];
        if (partners_in(pairing, pairing->round)[unit] != UNPAIRED) {
            continue;
        }
        if (waiting != UNPAIRED) {
            pair(pairing, waiting, unit);
        }
        waiting = waiting == UNPAIRED ? unit : UNPAIRED;
    }
}

static void note_changes(struct pairing *pairing)
{
    uint32_t count = 0;
    for (uint32_t unit = 0; unit < pairing->unit_count; unit++) {
        count += pairing->clusters[unit] == unit;
    }
    pairing->last_change = count != pairing->cluster_count ? pairing->round : pairing->last_change;
    pairing->cluster_count = count;
}

/* Returns whether the round is worth its time. */
static bool pair_at_random(struct pairing *pairing)
{
    shuffle(pairing);
    bool has_unmet = pair_unmet(pairing);
    pair_the_rest(pairing);
    /* The later the clusters last changed, the more rounds are allowed for the next change. */
    uint32_t extra_rounds = doublings(pairing->unit_count) + (has_unmet ? pairing->last_change : 0);
    return pairing->round < pairing->last_change + extra_rounds;
}

const uint32_t *pairing_next(struct pairing *pairing)
{
    if (pairing->round == pairing_most_rounds(pairing->unit_count)) {
        return NULL;
    }
    note_changes(pairing);
    memset(partners_in(pairing, pairing->round), 0xff, pairing->unit_count * sizeof(uint32_t));
    if (pairing->unit_count <= FEW_UNITS) {
        pair_round_robin(pairing);
    } else if (pairing->round < NEIGHBOUR_ROUNDS) {
        pair_neighbours(pairing);
    } else if (!pair_at_random(pairing)) {
        return NULL;
    }
    return partners_in(pairing, pairing->round++);
}
