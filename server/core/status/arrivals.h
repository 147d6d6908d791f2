/*
 * Finds the stragglers of PyTorch's collectives. At intervals, every rank reports when it entered
 * the same few collectives. A collective counts once all its members have reported.
 */
#pragma once

#include "base/list.h"
#include "base/table.h"
#include "proto/message.h"

struct claim;
struct generation;

/* The sampled collectives of one generation. Initialise it with `= {0}`. */
struct arrivals {
    struct table groups_by_id;
    struct list groups; /* Initialised when the first group is added. */
};

void arrivals_note(struct generation *generation, struct claim *claim,
                   const Wire__NodeSample *sample);
void arrivals_clear(struct arrivals *arrivals);
