/* Decides which nodes have passed the check so far, and pairs them for its next round. */
#pragma once

#include "server/core/members/checks.h"

/* The nodes that take part. */
struct field {
    struct claim **nodes;
    size_t count;
    uint64_t *rates; /* Scratch. */

    uint64_t median[CARRIERS]; /* The median of the nodes' best rates. */
    bool any_passes;
};

/* Makes an empty pool with room for `capacity` nodes. Returns false if out of memory. */
bool field_init(struct field *field, size_t capacity);
void field_free(struct field *field);

/* Sets the median, and each node's `passes` and `partner`. If none gets one, the check is over. */
void field_pair(struct field *field);
