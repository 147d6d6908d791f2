/*
 * Memory accounting, for one thread. Each object has a charge on a counter, and counters nest. A
 * counter lasts until its last owner or charge is gone.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct memory_counter {
    size_t owners;
    uint64_t bytes;
    struct memory_counter *parent; /* The parent, which counts these bytes too. May be NULL. */
};

/* The bytes that one object is charged, and where. Start one with `= {0}`. */
struct charge {
    struct memory_counter *counter;
    size_t bytes;
};

/* NULL without memory. */
struct memory_counter *memory_counter_new(struct memory_counter *parent);

/* Accepts NULL. */
void memory_counter_drop(struct memory_counter *counter);

/* Replaces the object's earlier charge, whichever counter that was on. */
void charge_set(struct charge *charge, struct memory_counter *counter, size_t bytes);

static inline void charge_clear(struct charge *charge)
{
    charge_set(charge, NULL, 0);
}
