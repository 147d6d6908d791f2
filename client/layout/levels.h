/* Finds a network's levels from rounds of measurements. The same figures give the same result. */
#pragma once

#include "layout/network.h"
#include "layout/pairing.h"

struct network_probe {
    uint32_t size;
    /* Every rank, ordered so that those likely to be close are side by side. */
    const uint32_t *hints;
    /*
     * Measures disjoint pairs at once. `partners` and `links` go by rank, and a pair's link belongs
     * at the lower of the two. Its time for a byte is above 0.
     */
    muster_status (*measure)(void *context, const uint32_t *partners, muster_link *links,
                             muster_error *error);
    void *context;
};

muster_status levels_find(const struct network_probe *probe, muster_network **network,
                          muster_error *error);
