/* Counts of the memory that objects take, all on one thread. A tally lasts as long as its charges.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct tally {
    size_t owners;
    uint64_t bytes;
    struct tally *whole; /* Counts these bytes too. May be NULL. */
};

/* One object's part of a tally. Start one with `= {0}`. */
struct charge {
    struct tally *tally;
    size_t bytes;
};

/* NULL without memory. */
struct tally *tally_new(struct tally *whole);

/* Accepts NULL. */
void tally_drop(struct tally *tally);

/* Replaces what the object was charged before, on whichever tally that was. */
void charge_set(struct charge *charge, struct tally *tally, size_t bytes);

static inline void charge_clear(struct charge *charge)
{
    charge_set(charge, NULL, 0);
}
