/**
 * A group laid out along named axes, with the groups and communicators along them. layout.h
 * explains shapes and `axes` arguments, and muster.h has the rules for all functions. Include
 * <muster/muster.h>.
 *
 *     muster_mesh_open(world, "dp=*,pp=2,tp=8", NULL, &mesh, &error);
 *     ncclComm_t tp = muster_comm_nccl(muster_mesh_comm(mesh, "tp"));
 */
#ifndef MUSTER_MESH_H
#define MUSTER_MESH_H

#include "muster/comm.h"
#include "muster/layout.h"

/** The caller's membership of a mesh, or a view of a part of one. */
typedef struct muster_mesh muster_mesh;

/** Start from MUSTER_MESH_CONFIG_INIT. Members must agree on all but the timeout and device. */
typedef struct muster_mesh_config {
    size_t size; /**< The size of this struct, which only grows at its end. */

    /** Optional. muster_mesh_find() looks it up, and the opening collective goes by it. */
    const char *name;
    /** Bounds muster_mesh_open(). */
    int64_t timeout_ms;

    /** The axes that each get a communicator now: NULL for all, "" for none, or say "dp,tp". */
    const char *comm_axes;
    /** Whether one more communicator spans the whole mesh. */
    bool comm_whole;

    /* NULL for the defaults. Ranks in the layout are ranks of the parent. */
    const muster_layout_config *layout;
    const muster_comm_config *comm;
} muster_mesh_config;

#define MUSTER_MESH_CONFIG_INIT                                                                    \
    {                                                                                              \
        sizeof(muster_mesh_config), NULL, MUSTER_DEFAULT_TIMEOUT, NULL, false, NULL, NULL          \
    }

/**
 * Lays a mesh over `parent`, which can be any group, and opens its communicators. It blocks until
 * every member of `parent` has called it and the communicators are open. One round trip to the
 * store compares the shapes and carries every unique id, however many axes there are. It also fails
 * as comm.h describes for opening a communicator.
 *
 * @param config NULL for all the defaults.
 * @param[out] mesh NULL if an offset or arrangement leaves the caller out. Freed with `parent`, or
 *                  earlier by muster_mesh_free().
 * @retval MUSTER_INVALID  The shape is wrong or does not fit. The peers get MUSTER_PEER_FAILED.
 * @retval MUSTER_MISMATCH Members disagree on the layout or the communicators.
 * @retval MUSTER_TIMEOUT  The error names the late ranks, and the groups whose ids they were to
 *                         make.
 * @retval MUSTER_CONFLICT The caller has a mesh of that name already, or two ranks chose one GPU.
 */
MUSTER_API muster_status muster_mesh_open(muster_group *parent, const char *shape,
                                          const muster_mesh_config *config, muster_mesh **mesh,
                                          muster_error *error);

/**
 * Finds a mesh that the caller opened with this name in its config. Never blocks.
 *
 * @param any Any group of the same world.
 * @param[out] mesh The same handle as before, so free it only once.
 * @retval MUSTER_NOT_FOUND The caller has no mesh of that name.
 */
MUSTER_API muster_status muster_mesh_find(muster_group *any, const char *name, muster_mesh **mesh,
                                          muster_error *error);

/** Returns the layout, which the mesh owns. Its ranks are ranks of the parent. Never blocks. */
MUSTER_API const muster_layout *muster_mesh_layout(const muster_mesh *mesh);

/** Returns the group that the mesh was opened on, which is not a new handle. Never blocks. */
MUSTER_API muster_group *muster_mesh_parent(const muster_mesh *mesh);

/** Returns the config's name, or NULL for a mesh without one and for a view. Never blocks. */
MUSTER_API const char *muster_mesh_name(const muster_mesh *mesh);

/**
 * Gives the caller's group along `axes`. It involves no other rank, and never blocks. Groups of the
 * same members are one handle, in a mesh and all its views. Along one axis, muster_rank() of the
 * group is the caller's coordinate.
 *
 * @param axes NULL for the whole mesh.
 * @param[out] group NULL if a choice of indices leaves the caller out. The opened mesh owns it.
 * @retval MUSTER_INVALID `mesh` is NULL, or `axes` is wrong.
 */
MUSTER_API muster_status muster_mesh_group(muster_mesh *mesh, const char *axes,
                                           muster_group **group, muster_error *error);

/**
 * Returns the communicator of the caller's group along `axes`, which that group owns. Never blocks.
 * To open one later, pass the result of muster_mesh_group() to muster_comm_open().
 *
 * @return NULL if `mesh` is NULL, `axes` is wrong, there is no such group, or it has no
 *         communicator.
 */
MUSTER_API muster_comm *muster_mesh_comm(muster_mesh *mesh, const char *axes);

/**
 * Makes a view of the caller's part of the mesh along `axes`, as muster_layout_slice() does. It
 * involves no other rank, and never blocks.
 *
 * @param[out] slice It shares the groups and communicators of the opened mesh. It is freed with
 *                   that mesh, or earlier by muster_mesh_free().
 * @retval MUSTER_INVALID `mesh` is NULL, or `axes` are not whole axes in the mesh's order.
 */
MUSTER_API muster_status muster_mesh_slice(muster_mesh *mesh, const char *axes, muster_mesh **slice,
                                           muster_error *error);

/**
 * Like muster_mesh_slice(), but merges the axes into one, as muster_layout_flatten() does.
 *
 * @param[out] flat A view, which is freed with the opened mesh or earlier by muster_mesh_free().
 * @retval MUSTER_INVALID As for muster_mesh_slice(), or `name` cannot name an axis.
 */
MUSTER_API muster_status muster_mesh_flatten(muster_mesh *mesh, const char *axes, const char *name,
                                             muster_mesh **flat, muster_error *error);

/**
 * Runs muster_comm_check() on each axis that has a communicator, and then on the whole mesh if that
 * has one. It blocks until every member has called it, and returns the first failure.
 *
 * @retval MUSTER_INVALID `mesh` is NULL, or has no such communicator.
 */
MUSTER_API muster_status muster_mesh_check(muster_mesh *mesh, int64_t timeout_ms,
                                           muster_error *error);

/**
 * Runs muster_comm_abort() on every communicator of the opened mesh's groups, pairs included. It
 * blocks for 5 s at most in all, and involves no other rank. Call it from any thread, such as the
 * alarm callback. Accepts NULL.
 */
MUSTER_API void muster_mesh_abort(muster_mesh *mesh);

/**
 * Frees the mesh with its name, views, groups and communicators. No other call on any of them may
 * be running. It blocks as muster_comm_free() does for each communicator. Freeing a view frees
 * nothing else. Accepts NULL.
 */
MUSTER_API void muster_mesh_free(muster_mesh *mesh);

/**
 * Frees every named mesh of the caller, and every group from muster_group_create(). No other call
 * on any of them may be running. It blocks as muster_comm_free() does for each communicator.
 *
 * @param any Any group of the same world. With NULL, the call does nothing.
 */
MUSTER_API void muster_free_named(muster_group *any);

#endif
