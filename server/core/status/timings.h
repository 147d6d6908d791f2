/*
 * Times a generation: the phases of its bring-up, and the nodes that come last at its collectives.
 * None of this is journaled, and parts are left out if memory runs out.
 */
#pragma once

#include "server/core/members/participant.h"

struct generation;
struct instance;

enum {
    PHASE_JOINING,
    PHASE_STARTING,
    FIRST_COLLECTIVE,
    MOST_PHASES = FIRST_COLLECTIVE + 6
};

struct timings {
    struct phase {
        char *name; /* Set only if the phase is a collective. */
        uint64_t from_ms, to_ms;
        /* The last to finish the phase. NULL if the phase has not happened. */
        const struct participant *last;
    } phases[MOST_PHASES];
    uint64_t ended_ms; /* When the generation got its verdict. */

    uint64_t collectives;
    struct lateness {
        uint64_t times, delay_us;
        uint32_t rank;    /* The rank that has caused most of the delay, if one has. */
        uint64_t lead_us; /* How far that rank's delays exceed those of the node's other ranks. */
    } * by_node;          /* NULL until a node has been last. */
};

/* The latest arrival at one collective. */
struct last_arrival {
    const struct participant *participant;
    uint32_t rank;
    bool contested; /* More than one node has arrived. */
    uint64_t latest_ms, others_ms;
};

static inline void last_arrival_note(struct last_arrival *last_arrival,
                                     const struct participant *participant, uint32_t rank,
                                     uint64_t now_ms)
{
    if (last_arrival->participant != NULL && last_arrival->participant->node != participant->node) {
        last_arrival->contested = true;
        last_arrival->others_ms = last_arrival->latest_ms;
    }
    last_arrival->participant = participant;
    last_arrival->rank = rank;
    last_arrival->latest_ms = now_ms;
}

/* Times the joining phase. Call it before the joins are answered. */
void timings_on_forming(struct generation *generation);

/* Notes that one of a launcher's workers has reached the store. */
void timings_on_worker(struct generation *generation, const struct participant *participant);

void timings_on_completion(const struct instance *instance);

/*
 * Notes that the rank came last at `times` collectives, and kept the others waiting for `delay_us`
 * in all.
 */
void timings_note_last(struct generation *generation, uint32_t rank, uint64_t times,
                       uint64_t delay_us);

void timings_describe(struct arena *arena, const struct generation *generation,
                      Wire__JobStatus *status);

void timings_free(struct timings *timings);
