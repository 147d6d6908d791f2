/* Asks launchers for fresh samples of their workers, and answers those who wait for that. */
#pragma once

#include "server/core/call.h"

struct claim;
struct generation;

enum {
    INSPECTION_PURPOSES = WIRE__INSPECT__PURPOSE__FAILURE + 1
};

/* A generation's. Start one with `= {0}`. */
struct inspection {
    struct list calls;     /* Set up while `deadline` is set. */
    struct timer deadline; /* Set while a round is under way. */
    uint64_t last_id;
    uint32_t awaited; /* Claims. */

    /* Every launcher of a large job asks at about the same moment, so they share one answer. */
    struct shared_answer {
        bool is_under_way;
        struct outcome *outcome;
        uint64_t at_ms;
    } shared[INSPECTION_PURPOSES];
};

void inspection_handle(struct call *call, const Wire__Request *request);

/* `answers` is from the claim's latest sample. */
void inspection_on_sample(struct generation *generation, struct claim *claim, uint64_t answers);

/* The generation is over. */
void inspection_end(struct generation *generation);
