/*
 * Where a generation's time goes: the phases of its bring-up, and the nodes that come last at its
 * collectives. None of it is journaled, and without memory a part is left out.
 */
#pragma once

#include "server/core/members/claim.h"

struct generation;
struct instance;

enum {
    PHASE_JOINING,
    PHASE_STARTING,
    FIRST_COLLECTIVE,
    MOST_PHASES = FIRST_COLLECTIVE + 6
};

struct pace {
    struct phase {
        char *name; /* Of a collective. */
        uint64_t from_ms, to_ms;
        const struct claim *last; /* NULL if it has not happened. */
    } phases[MOST_PHASES];
    uint64_t ended_ms; /* When the generation got its verdict. */

    uint64_t collectives;
    struct lateness {
        uint64_t times, delay_us;
        uint32_t rank;    /* That has caused most of the delay, if one has. */
        uint64_t lead_us; /* Of that rank's delays over the node's other ranks'. */
    } * by_node;          /* NULL until a node has been last. */
};

/* The end of the line at one collective. */
struct finish {
    const struct claim *claim; /* Of the latest arrival. */
    uint32_t rank;
    bool contested; /* More than one node has arrived. */
    uint64_t latest_ms, others_ms;
};

static inline void finish_note(struct finish *finish, const struct claim *claim, uint32_t rank,
                               uint64_t now_ms)
{
    if (finish->claim != NULL && finish->claim->node != claim->node) {
        finish->contested = true;
        finish->others_ms = finish->latest_ms;
    }
    finish->claim = claim;
    finish->rank = rank;
    finish->latest_ms = now_ms;
}

/* While the claims still have their joins. */
void pace_on_forming(struct generation *generation);

/* A launcher's worker has reached the store. */
void pace_on_worker(struct generation *generation, const struct claim *claim);

void pace_on_completion(const struct instance *instance);

/* The rank came last at so many collectives, and kept the others waiting for so long in all. */
void pace_note_last(struct generation *generation, uint32_t rank, uint64_t times,
                    uint64_t delay_us);

void pace_describe(struct arena *arena, const struct generation *generation,
                   Wire__JobStatus *status);

void pace_free(struct pace *pace);
