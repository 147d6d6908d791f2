/*
 * Which slots a rank offers and wants in the one exchange that opens a mesh. It is pure and
 * allocates nothing, so that the benchmark can ask it about a million ranks.
 */
#pragma once

#include "layout/layout.h"

enum {
    MOST_PARTS = MOST_AXES + 1,
    /* In a set of axes, the bit that stands for the whole mesh. */
    PLAN_WHOLE = 1 << MOST_AXES,
    /* A plan uses only the slots below this one. */
    PLAN_SLOTS = MOST_PARTS * MOST_CELLS
};

/* A rank's part in one communicator. It wants `slot`, and offers it too if `rank` is 0. */
struct mesh_part {
    uint32_t axes; /* One bit for each axis that the group spans. */
    uint32_t rank, size;
    /* Where a group has several ids, rank r's is at slot + r * slot_stride. */
    uint32_t slot, slot_stride;
};

/* Fills one part for each bit of `wanted`, in ascending order of slots, and returns how many. */
size_t mesh_plan(const muster_layout *layout, uint32_t wanted, uint32_t cell,
                 struct mesh_part parts[MOST_PARTS]);
