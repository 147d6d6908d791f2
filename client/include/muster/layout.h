/**
 * The arithmetic of a mesh: ranks laid out along axes. It needs no store, never blocks, and fails
 * only with MUSTER_INVALID or MUSTER_NO_MEMORY. Include <muster/muster.h>.
 *
 * A *shape* lists the axes, as in "dp=*,pp=2,tp=8". Names are optional ("2,4" or "2x4"), and are
 * letters, digits and underscores. One size may be "*" or -1, which takes the ranks that are left.
 *
 * An *axes* argument picks axes by name or by number from 0: "tp", "dp,tp", "tp-dp" or "0,2".
 * A *group* along them is the ranks that agree on every other axis. Braces keep only some indices
 * of an axis: "pp{0,3}" is the first and last of four stages, and "pp{0-2},tp" leaves out the last.
 *
 * A group's members are in the order of their cells, whatever the order of axes or indices. That is
 * ascending unless the ranks are arranged, and along one whole axis it makes group rank and
 * coordinate the same. Groups are numbered in the order of their first cells.
 */
#ifndef MUSTER_LAYOUT_H
#define MUSTER_LAYOUT_H

#include "muster/types.h"

/** It never changes, so threads may share it. */
typedef struct muster_layout muster_layout;

/** Start from MUSTER_LAYOUT_CONFIG_INIT. */
typedef struct muster_layout_config {
    size_t size; /**< Of this struct, which only grows at its end. */

    /** Neighbouring cells differ on the first axis, as in Megatron, instead of the last. */
    bool first_fastest;
    /** The rank in the first cell. If it is set, the layout need not use all the ranks. */
    int offset;
    /** Or the rank in each cell, in the order of the cells. These too need not be all. */
    const int *arrangement;
    size_t arrangement_count;
} muster_layout_config;

#define MUSTER_LAYOUT_CONFIG_INIT                                                                  \
    {                                                                                              \
        sizeof(muster_layout_config), false, MUSTER_UNSET, NULL, 0                                 \
    }

/** What muster_layout_ravel() does with a coordinate that is off its axis. */
typedef enum muster_ravel_mode {
    MUSTER_RAVEL_RAISE = 0, /**< Fails. */
    MUSTER_RAVEL_WRAP = 1,  /**< Goes round: -1 is the last. */
    MUSTER_RAVEL_CLIP = 2   /**< Takes the nearer end. */
} muster_ravel_mode;

/**
 * @param rank_count How many ranks there are to lay out, or MUSTER_UNSET for as many as it takes.
 * @param config NULL for all the defaults.
 * @param[out] layout Release with muster_layout_free().
 */
MUSTER_API muster_status muster_layout_new(const char *shape, int rank_count,
                                           const muster_layout_config *config,
                                           muster_layout **layout, muster_error *error);

/** Accepts NULL. */
MUSTER_API void muster_layout_free(muster_layout *layout);

/** The shape with every size filled in, such as "dp=4,pp=2,tp=8". */
MUSTER_API const char *muster_layout_shape(const muster_layout *layout);
/** The number of cells, and of axes. */
MUSTER_API int muster_layout_size(const muster_layout *layout);
MUSTER_API int muster_layout_axis_count(const muster_layout *layout);
/** 0 and NULL if there is no such axis. An axis that was given no name goes by its number. */
MUSTER_API int muster_layout_axis_size(const muster_layout *layout, int axis);
MUSTER_API const char *muster_layout_axis_name(const muster_layout *layout, int axis);

/** @param[out] coordinate Room for muster_layout_axis_count() numbers. */
MUSTER_API muster_status muster_layout_unravel(const muster_layout *layout, int rank,
                                               int *coordinate, muster_error *error);

/** @param count Of numbers in `coordinate`: one for each axis. */
MUSTER_API muster_status muster_layout_ravel(const muster_layout *layout, const int *coordinate,
                                             size_t count, muster_ravel_mode mode, int *rank,
                                             muster_error *error);

/**
 * Lists every group along `axes`.
 *
 * @param[out] ranks NULL, or room for muster_layout_size() numbers. Gets the groups end to end.
 * @param[out] count How many groups there are.
 * @param[out] size How many ranks each has.
 */
MUSTER_API muster_status muster_layout_groups(const muster_layout *layout, const char *axes,
                                              int *ranks, int *count, int *size,
                                              muster_error *error);

/**
 * Finds `rank` among the groups along `axes`.
 *
 * @param[out] group, group_rank Its group's number and its place there, or -1 for both if a
 *                               choice of indices leaves it out.
 */
MUSTER_API muster_status muster_layout_place(const muster_layout *layout, const char *axes,
                                             int rank, int *group, int *group_rank,
                                             muster_error *error);

/**
 * Cuts out the part that holds `rank` and spans `axes`, which are whole and in the layout's order.
 * Its cells keep their ranks.
 *
 * @param[out] slice Release with muster_layout_free(). It does not depend on `layout`.
 */
MUSTER_API muster_status muster_layout_slice(const muster_layout *layout, const char *axes,
                                             int rank, muster_layout **slice, muster_error *error);

/** The same part as one axis called `name`. NULL joins the names: "dp" and "cp" give "dp_cp". */
MUSTER_API muster_status muster_layout_flatten(const muster_layout *layout, const char *axes,
                                               int rank, const char *name, muster_layout **flat,
                                               muster_error *error);

#endif
