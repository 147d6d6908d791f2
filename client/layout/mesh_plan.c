/* Assigns the slots in which a mesh's unique ids are exchanged. */
#include "layout/mesh_plan.h"

/* Each axis has a slot for every cell, and an id goes in the slot of the cell that made it. */
size_t mesh_plan(const muster_layout *layout, uint32_t wanted, uint32_t cell,
                 struct mesh_part parts[MOST_PARTS])
{
    size_t count = 0;
    for (uint32_t i = 0; i < layout->axis_count; i++) {
        if (wanted >> i & 1) {
            const struct axis *axis = &layout->axes[i];
            uint32_t rank = axis_index(axis, cell);
            parts[count++] = (struct mesh_part){
                .axes = 1U << i,
                .rank = rank,
                .size = axis->size,
                .slot = i * layout->size + cell - rank * axis->stride,
                .slot_stride = axis->stride,
            };
        }
    }
    if (wanted & PLAN_WHOLE) {
        parts[count++] = (struct mesh_part){
            .axes = (1U << layout->axis_count) - 1,
            .rank = cell,
            .size = layout->size,
            .slot = layout->axis_count * layout->size,
            .slot_stride = 1,
        };
    }
    return count;
}
