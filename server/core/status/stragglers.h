/*
 * Finds the stragglers of PyTorch's collectives. At intervals, every rank reports when it entered
 * the same few collectives. A collective counts once all its members have reported.
 */
#pragma once

#include "base/list.h"
#include "base/table.h"
#include "proto/message.h"

struct participant;
struct generation;

/* The sampled collectives of one generation. Initialise it with `= {0}`. */
struct stragglers {
    struct table groups_by_id;
    struct list groups; /* Initialised when the first group is added. */
};

void stragglers_note(struct generation *generation, struct participant *participant,
                     const Wire__NodeSample *sample);
void stragglers_clear(struct stragglers *stragglers);
