/* Keeps nested counts of memory up to date. */
#include "base/tally.h"

#include <stdlib.h>

static struct tally *share(struct tally *tally)
{
    if (tally != NULL) {
        tally->owners++;
    }
    return tally;
}

struct tally *tally_new(struct tally *whole)
{
    struct tally *tally = malloc(sizeof *tally);
    if (tally != NULL) {
        *tally = (struct tally){.owners = 1, .whole = share(whole)};
    }
    return tally;
}

void tally_drop(struct tally *tally)
{
    while (tally != NULL && --tally->owners == 0) {
        struct tally *whole = tally->whole;
        free(tally);
        tally = whole;
    }
}

void charge_set(struct charge *charge, struct tally *tally, size_t bytes)
{
    struct charge before = *charge;
    *charge = (struct charge){share(tally), bytes};
    for (struct tally *each = tally; each != NULL; each = each->whole) {
        each->bytes += bytes;
    }
    for (struct tally *each = before.tally; each != NULL; each = each->whole) {
        each->bytes -= before.bytes;
    }
    tally_drop(before.tally);
}
