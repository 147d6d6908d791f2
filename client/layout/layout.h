/*
 * The inside of a muster_layout. A cell is a position in it, numbered so that cell and rank are
 * the same unless there is an offset or an arrangement.
 */
#pragma once

#include "base/parse.h"
#include "base/ranks.h"
#include "muster/layout.h"

enum {
    MOST_AXES = 16,
    MOST_CELLS = 1 << 26,
    LONGEST_AXIS_NAME = 63
};

struct axis {
    char name[LONGEST_AXIS_NAME + 1];
    bool named;      /* If false, `name` is the axis's number. */
    uint32_t size;   /* 0 while it is still to be inferred. */
    uint32_t stride; /* How many cells apart its neighbouring indices are. */
};

struct rank_cell {
    int32_t rank;
    uint32_t cell;
};

struct muster_layout {
    struct axis axes[MOST_AXES];
    uint32_t axis_count;
    uint32_t size;
    bool first_fastest;
    uint32_t offset;
    int32_t *arrangement;      /* The rank in each cell, or NULL if that is `offset + cell`. */
    struct rank_cell *by_rank; /* The inverse of `arrangement`, sorted by rank. */
    struct text shape;
};

uint32_t layout_rank(const muster_layout *layout, uint32_t cell);
int32_t layout_cell(const muster_layout *layout, int rank); /* -1 if the rank has none. */

static inline uint32_t axis_index(const struct axis *axis, uint32_t cell)
{
    return cell / axis->stride % axis->size;
}

/* The groups along some axes. */
struct axis_groups {
    const muster_layout *layout;
    uint32_t axes;                /* One bit for each chosen axis. */
    struct ranks kept[MOST_AXES]; /* The chosen indices, ascending; empty for all of them. */
    bool reordered;               /* The axes were not listed in the layout's order. */
};

/* NULL `axes` stands for all of them. On failure there is nothing to free. */
muster_status axis_groups_parse(const muster_layout *layout, const char *axes,
                                struct axis_groups *along, muster_error *error);
void axis_groups_free(struct axis_groups *along);
bool axis_groups_has_subset(const struct axis_groups *along);

uint32_t axis_groups_size(const struct axis_groups *along);
/* These return the number of `cell`'s group, and its rank there or -1 if it is left out. */
uint32_t axis_groups_number(const struct axis_groups *along, uint32_t cell);
int32_t axis_groups_rank(const struct axis_groups *along, uint32_t cell);
/* The rank at a place in a group. */
uint32_t axis_groups_member(const struct axis_groups *along, uint32_t group, uint32_t place);

/* Such as "dp,pp{0,3}", and for the group in line with `cell`, "tp[3]". */
struct phrase phrase_axes(const struct axis_groups *along);
struct phrase phrase_group(const struct axis_groups *along, uint32_t cell);

/* Reads the names and sizes of the axes. */
bool shape_parse(const char *shape, muster_layout *layout, struct text *why);
bool axis_set_name(struct axis *axis, struct span name, struct text *why);

/*
 * The terms that open a mesh, which the store compares and status shows: the shape, and then a
 * clause for each setting that is not the default, such as "dp=2,tp=4; first fastest; offset 8".
 */
void layout_add_terms(const muster_layout *layout, struct text *terms);

/* Parses such terms. It fails for an arrangement, of which the terms hold only a hash. */
muster_status layout_from_terms(const char *terms, muster_layout **layout, muster_error *error);
