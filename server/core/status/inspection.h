/* Asks launchers for fresh samples of their workers, and answers those who wait for that. */
#pragma once

#include "server/core/call.h"

struct participant;
struct generation;

enum {
    INSPECTION_PURPOSES = WIRE__INSPECT__PURPOSE__FAILURE + 1
};

/* The state of one generation's inspections. Initialise it with `= {0}`. */
struct inspection {
    struct list calls;     /* The parked calls. The list is valid only while `deadline` is set. */
    struct timer deadline; /* Set while a round is under way. */
    struct timer pause;    /* Set until the round asks again, which it does at most once. */
    bool has_paused;
    uint64_t last_id;
    uint32_t awaited; /* How many launchers have yet to answer. */

    /* Every launcher of a large job asks at about the same moment, so they share one answer. */
    struct shared_answer {
        bool is_under_way;
        struct outcome *outcome;
        uint64_t at_ms;
    } shared[INSPECTION_PURPOSES];
};

void inspection_handle(struct call *call, const Wire__Request *request);

/* Notes that a launcher has sent a sample. `answers` is the id of the request that it answers. */
void inspection_on_sample(struct generation *generation, struct participant *participant,
                          uint64_t answers);

/* Answers the waiting calls, because the generation is over. */
void inspection_end(struct generation *generation);
