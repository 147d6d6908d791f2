/*
 * Finds the stragglers of PyTorch's collectives. Every rank samples the same few at intervals, and
 * tells when it entered them. A collective counts once all its members have.
 */
#pragma once

#include "base/list.h"
#include "base/table.h"
#include "proto/message.h"

struct claim;
struct generation;

/* A generation's. Start one with `= {0}`. */
struct arrivals {
    struct table groups_by_id;
    struct list groups; /* Set up with the first. */
};

void arrivals_note(struct generation *generation, struct claim *claim,
                   const Wire__NodeSample *sample);
void arrivals_clear(struct arrivals *arrivals);
