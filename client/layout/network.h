/* The inside of a muster_network. */
#pragma once

#include "common/error.h"
#include "muster/profile.h"

enum {
    MOST_LEVELS = 12
};

struct level {
    muster_link link;
    size_t sample_count; /* How many measurements `link` is based on. */
    uint32_t island_count;
    uint32_t *islands; /* The island of each rank. */
};

/* What was measured between two ranks, of which `rank` is the lower. */
struct measured_pair {
    uint32_t rank, peer, round;
    muster_link link;
};

struct muster_network {
    uint32_t size, rounds, level_count;
    struct level levels[MOST_LEVELS];
    struct measured_pair *pairs;
    size_t pair_count;
};

/* The first level at which two ranks share an island. The network has at least one. */
uint32_t network_level_between(const muster_network *network, int rank, int peer);
