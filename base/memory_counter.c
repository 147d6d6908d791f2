/* Keeps nested counts of memory up to date. */
#include "base/memory_counter.h"

#include <stdlib.h>

static struct memory_counter *share(struct memory_counter *counter)
{
    if (counter != NULL) {
        counter->owners++;
    }
    return counter;
}

struct memory_counter *memory_counter_new(struct memory_counter *parent)
{
    struct memory_counter *counter = malloc(sizeof *counter);
    if (counter != NULL) {
        *counter = (struct memory_counter){.owners = 1, .parent = share(parent)};
    }
    return counter;
}

void memory_counter_drop(struct memory_counter *counter)
{
    while (counter != NULL && --counter->owners == 0) {
        struct memory_counter *parent = counter->parent;
        free(counter);
        counter = parent;
    }
}

void charge_set(struct charge *charge, struct memory_counter *counter, size_t bytes)
{
    struct charge before = *charge;
    *charge = (struct charge){share(counter), bytes};
    for (struct memory_counter *each = counter; each != NULL; each = each->parent) {
        each->bytes += bytes;
    }
    for (struct memory_counter *each = before.counter; each != NULL; each = each->parent) {
        each->bytes -= before.bytes;
    }
    memory_counter_drop(before.counter);
}
