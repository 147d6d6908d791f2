/* What the replies of a swarm say about its job, and the checks that they fit together. */
#pragma once

#include "tests/unit/swarm.h"

enum {
    MOST_GROUPS = 64,
    COLLECTIVE_KINDS = WIRE__ARRIVE__KIND__CREATE + 1
};

/* The world, or a stored group as far as its members have heard of it. */
struct model_group {
    uint32_t size;
    uint32_t known; /* A bit for each entry of `members`. */
    uint32_t members[LARGEST_WORLD];
};

struct model_generation {
    uint64_t id;
    uint32_t processes, threads;
    uint32_t seated; /* A bit for each process. */
    struct model_group groups[MOST_GROUPS];
    size_t group_count;
    struct model_channel *channels;
};

/* The processes that an actor was last given. */
struct model_participant {
    struct model_generation *generation;
    uint32_t first, count;
};

struct model {
    struct swarm swarm;
    struct model_generation *latest;
    struct model_participant participants[ACTORS];
    struct model_arrival *answered; /* Those that are yet to be checked. */
    bool lenient;                   /* Requests may be damaged, so collectives are not followed. */
    unsigned completed[COLLECTIVE_KINDS], failed;
};

/* A group as a request names it, with the world rank of each member. */
struct model_group_ref {
    uint64_t id;
    uint32_t size;
    uint32_t in_base[LARGEST_WORLD];
    uint32_t members[LARGEST_WORLD]; /* UINT32_MAX where unknown. */
};

void model_start(struct model *model, unsigned seed, bool lenient, bool durable);

/* Checks that the ranks given out leave no gap, and that the members of collectives agree. */
void model_check(struct model *model);

/* Follows an arrival that was just sent. Each payload must be one byte: its sender's rank. */
void model_arrived(struct model *model, const struct model_group_ref *group_ref,
                   struct pending *pending);
