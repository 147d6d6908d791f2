/*
 * Chooses who measures with whom, in the search for one level. The search's *units* are the islands
 * of the level below, in the order of the hints. Units that are known to be joined by fast links
 * form a *cluster*.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define UNPAIRED UINT32_MAX

struct pairing {
    uint32_t unit_count, round;
    uint32_t *clusters; /* By unit: its cluster's first unit. The caller keeps it up to date. */
    uint32_t *partners; /* By round, then unit. */

    /* The rest belongs to pairing.c. */
    uint32_t cluster_count, last_change;
    uint64_t random;
    uint32_t *shuffled, *open;
    struct unit_state *states;
};

/* Needs two units or more. Returns false without memory. Call pairing_free() either way. */
bool pairing_init(struct pairing *pairing, uint32_t unit_count);
void pairing_free(struct pairing *pairing);

/* Returns the most rounds that a search can take. */
uint32_t pairing_most_rounds(uint32_t unit_count);

/* Each unit's partner in one more round, or NULL when the search is over. */
const uint32_t *pairing_next(struct pairing *pairing);
