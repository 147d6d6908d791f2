/* Decides which nodes have passed the check so far, and pairs them for its next round. */
#pragma once

#include "server/core/members/checks.h"

/* The nodes that take part. */
struct check_pool {
    struct participant **nodes;
    size_t count;
    uint64_t *rates; /* Scratch. */

    uint64_t median[TRANSPORTS]; /* The median of the nodes' best rates. */
    bool any_passes;
};

/* Makes an empty pool with room for `capacity` nodes. Returns false if out of memory. */
bool check_pool_init(struct check_pool *pool, size_t capacity);
void check_pool_free(struct check_pool *pool);

/* Sets the median, and each node's `passes` and `partner`. If none gets one, the check is over. */
void check_pool_pair(struct check_pool *pool);
