/* What simulated ranks send and must get back, whichever store they talk to. */
#pragma once

#include "layout/mesh_plan.h"
#include "tests/bench/bench.h"

enum {
    ID_SIZE = 128,
    GATHERED_SIZE = 64
};

struct vote {
    int32_t color, key;
};

struct place {
    uint32_t rank, size;
};

struct workload {
    uint32_t ranks;
    muster_layout *layout; /* dp=*,pp=8,tp=8, for a bring-up. */
    uint8_t *gathered;     /* Every rank's data, for an allgather. */
    struct vote *votes;    /* For a split, with the places that it must give. */
    struct place *places;
};

void workload_init(struct workload *workload, const struct options *options);
void workload_free(struct workload *workload);

/* A rank's communicators: one for each axis and one for the world. */
size_t workload_parts(const struct workload *workload, uint32_t rank,
                      struct mesh_part parts[MOST_PARTS]);

/* Each slot has an id of its own. */
void workload_id(uint32_t slot, uint8_t id[ID_SIZE]);
void workload_check_id(uint32_t slot, const uint8_t *id, size_t size);

/* Where a rank lands, worked out from everyone's votes as a client of a plain key store must. */
struct place workload_place(const struct vote *votes, uint32_t count, uint32_t rank);
void workload_check_place(const struct workload *workload, uint32_t rank, struct place place);
