/*
 * Computes the groups along some axes. A cell's indices on the chosen axes are the digits of its
 * rank in a group, and those on the other axes are the digits of the group's number.
 */
#include "layout/layout.h"

/* Returns the axis that is `step` places from the fastest. */
static uint32_t by_speed(const muster_layout *layout, uint32_t step)
{
    return layout->first_fastest ? step : layout->axis_count - 1 - step;
}

static bool is_chosen(const struct axis_groups *along, uint32_t axis)
{
    return along->axes >> axis & 1;
}

static uint32_t kept_count(const struct axis_groups *along, uint32_t axis)
{
    uint32_t count = along->kept[axis].count;
    return count > 0 ? count : along->layout->axes[axis].size;
}

void axis_groups_free(struct axis_groups *along)
{
    for (size_t i = 0; i < MOST_AXES; i++) {
        ranks_free(&along->kept[i]);
    }
}

bool axis_groups_has_subset(const struct axis_groups *along)
{
    for (uint32_t i = 0; i < along->layout->axis_count; i++) {
        if (along->kept[i].count > 0) {
            return true;
        }
    }
    return false;
}

uint32_t axis_groups_size(const struct axis_groups *along)
{
    uint32_t size = 1;
    for (uint32_t i = 0; i < along->layout->axis_count; i++) {
        size *= is_chosen(along, i) ? kept_count(along, i) : 1;
    }
    return size;
}

uint32_t axis_groups_number(const struct axis_groups *along, uint32_t cell)
{
    const muster_layout *layout = along->layout;
    uint32_t group = 0;
    for (uint32_t step = layout->axis_count; step-- > 0;) {
        uint32_t i = by_speed(layout, step);
        if (!is_chosen(along, i)) {
            group = group * layout->axes[i].size + axis_index(&layout->axes[i], cell);
        }
    }
    return group;
}

int32_t axis_groups_rank(const struct axis_groups *along, uint32_t cell)
{
    const muster_layout *layout = along->layout;
    int32_t place = 0;
    for (uint32_t step = layout->axis_count; step-- > 0;) {
        uint32_t i = by_speed(layout, step);
        if (!is_chosen(along, i)) {
            continue;
        }
        uint32_t index = axis_index(&layout->axes[i], cell);
        const struct ranks *kept = &along->kept[i];
        int32_t digit = kept->count > 0 ? ranks_index(kept, index) : (int32_t)index;
        if (digit < 0) {
            return -1;
        }
        place = place * (int32_t)kept_count(along, i) + digit;
    }
    return place;
}

uint32_t axis_groups_member(const struct axis_groups *along, uint32_t group, uint32_t place)
{
    const muster_layout *layout = along->layout;
    uint32_t cell = 0;
    for (uint32_t step = 0; step < layout->axis_count; step++) {
        uint32_t i = by_speed(layout, step);
        uint32_t *number = is_chosen(along, i) ? &place : &group;
        uint32_t digit = *number % kept_count(along, i);
        *number /= kept_count(along, i);
        const struct ranks *kept = &along->kept[i];
        cell += (kept->count > 0 ? ranks_at(kept, digit) : digit) * layout->axes[i].stride;
    }
    return layout_rank(layout, cell);
}
