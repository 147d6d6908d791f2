/**
 * The arithmetic of a mesh: ranks laid out along axes. No function here needs a store or blocks.
 * Those that return a status fail only with MUSTER_INVALID or MUSTER_NO_MEMORY. muster.h has the
 * rules for all functions. Include <muster/muster.h>.
 *
 * A *shape* lists the axes, as in "dp=*,pp=2,tp=8". A name has up to 63 letters, digits and
 * underscores, with no digit first. Names are optional, as in "2,4", "2x4" or "(2, 4)", and an axis
 * without one goes by its number. One size may be "*" or -1, which takes the ranks that are left. A
 * layout has up to 16 axes and 2^26 *cells*, each of which holds a rank. The last axis varies
 * fastest, so in "dp=2,tp=4" the groups along "tp" are ranks 0-3 and 4-7.
 *
 * An *axes* argument picks axes by name or by number from 0: "tp", "dp,tp", "tp-dp" or "0,2". NULL
 * picks all of them. A *group* along them is the ranks that agree on every other axis. Braces keep
 * only some indices of an axis: "pp{0,3}" is the first and last of four stages, and "pp{0-2},tp"
 * leaves out the last. A rank at another index is in no group.
 *
 * A group's members are in the order of their cells, whatever the order of axes or indices in the
 * argument. That is ascending rank order unless the layout has an arrangement. Along one whole
 * axis, a member's rank in the group is always its coordinate. Groups are numbered in the order of
 * their first cells, as in Megatron and ColossalAI, and messages name them like "tp[3]".
 */
#ifndef MUSTER_LAYOUT_H
#define MUSTER_LAYOUT_H

#include "muster/types.h"

/** Ranks laid out along axes. A layout never changes, so threads may share it. */
typedef struct muster_layout muster_layout;

/** Start from MUSTER_LAYOUT_CONFIG_INIT. */
typedef struct muster_layout_config {
    size_t size; /**< The size of this struct, which only grows at its end. */

    /** Neighbouring cells differ on the first axis, as in Megatron, instead of the last. */
    bool first_fastest;
    /** The rank in the first cell. If it is set, the layout need not use all the ranks. */
    int offset;
    /** In place of `offset`: the rank in each cell, in cell order. It may leave ranks out. */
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
 * Makes a layout from a shape.
 *
 * @param rank_count How many ranks there are to lay out, or MUSTER_UNSET for as many as it takes.
 * @param config NULL for all the defaults.
 * @param[out] layout Release with muster_layout_free().
 * @retval MUSTER_INVALID The shape is malformed or does not fit the ranks, the offset is out of
 *                        range, the arrangement repeats a rank or has one out of range, or the
 *                        config has both an offset and an arrangement.
 */
MUSTER_API muster_status muster_layout_new(const char *shape, int rank_count,
                                           const muster_layout_config *config,
                                           muster_layout **layout, muster_error *error);

/** Frees a layout. Accepts NULL. Do not pass the layout of a mesh, which the mesh owns. */
MUSTER_API void muster_layout_free(muster_layout *layout);

/** Returns the shape with every size filled in, such as "dp=4,pp=2,tp=8". The layout owns it. */
MUSTER_API const char *muster_layout_shape(const muster_layout *layout);

/** Returns the number of cells, which is the product of the axes' sizes. */
MUSTER_API int muster_layout_size(const muster_layout *layout);

/** Returns the number of axes. */
MUSTER_API int muster_layout_axis_count(const muster_layout *layout);

/** Returns the size of axis number `axis`, or 0 if there is no such axis. */
MUSTER_API int muster_layout_axis_size(const muster_layout *layout, int axis);

/**
 * Returns the name of axis number `axis`, or NULL if there is no such axis. The layout owns it. An
 * axis that was given no name goes by its number.
 */
MUSTER_API const char *muster_layout_axis_name(const muster_layout *layout, int axis);

/**
 * Finds the coordinate of `rank`.
 *
 * @param[out] coordinate Room for muster_layout_axis_count() numbers.
 * @retval MUSTER_INVALID `rank` is not in the layout.
 */
MUSTER_API muster_status muster_layout_unravel(const muster_layout *layout, int rank,
                                               int *coordinate, muster_error *error);

/**
 * Finds the rank at `coordinate`, which has `count` numbers.
 *
 * @retval MUSTER_INVALID `count` is not the number of axes, `mode` is unknown, or `mode` is
 *                        MUSTER_RAVEL_RAISE and a number is off its axis.
 */
MUSTER_API muster_status muster_layout_ravel(const muster_layout *layout, const int *coordinate,
                                             size_t count, muster_ravel_mode mode, int *rank,
                                             muster_error *error);

/**
 * Lists every group along `axes`.
 *
 * @param[out] ranks NULL, or room for muster_layout_size() numbers. Gets the groups end to end.
 * @param[out] count How many groups there are.
 * @param[out] size How many ranks each has.
 * @retval MUSTER_INVALID `axes` is malformed, or names an axis or index that the layout lacks.
 */
MUSTER_API muster_status muster_layout_groups(const muster_layout *layout, const char *axes,
                                              int *ranks, int *count, int *size,
                                              muster_error *error);

/**
 * Finds `rank` among the groups along `axes`.
 *
 * @param[out] group The number of its group, or -1 if a choice of indices leaves it out.
 * @param[out] group_rank Its rank in that group, or -1 likewise.
 * @retval MUSTER_INVALID `rank` is not in the layout, or `axes` is wrong.
 */
MUSTER_API muster_status muster_layout_place(const muster_layout *layout, const char *axes,
                                             int rank, int *group, int *group_rank,
                                             muster_error *error);

/**
 * Makes a layout of the part that holds `rank` and spans `axes`. Its cells keep their ranks.
 *
 * @param[out] slice Release with muster_layout_free(). It may outlive `layout`.
 * @retval MUSTER_INVALID `rank` is not in the layout, or `axes` are not whole axes in the layout's
 *                        order.
 */
MUSTER_API muster_status muster_layout_slice(const muster_layout *layout, const char *axes,
                                             int rank, muster_layout **slice, muster_error *error);

/**
 * Like muster_layout_slice(), but merges the axes into one.
 *
 * @param name The new axis's name. NULL joins the old names: "dp" and "cp" give "dp_cp".
 * @param[out] flat Release with muster_layout_free(). It may outlive `layout`.
 * @retval MUSTER_INVALID As for muster_layout_slice(), or `name` cannot name an axis.
 */
MUSTER_API muster_status muster_layout_flatten(const muster_layout *layout, const char *axes,
                                               int rank, const char *name, muster_layout **flat,
                                               muster_error *error);

#endif
