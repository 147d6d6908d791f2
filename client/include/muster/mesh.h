/**
 * A group laid out along named axes, with the groups and communicators along them. layout.h
 * explains shapes and `axes` arguments. Include <muster/muster.h>.
 *
 *     muster_mesh_open(world, "dp=*,pp=2,tp=8", NULL, &mesh, &error);
 *     ncclComm_t tp = muster_comm_nccl(muster_mesh_comm(mesh, "tp"));
 */
#ifndef MUSTER_MESH_H
#define MUSTER_MESH_H

#include "muster/comm.h"
#include "muster/layout.h"

typedef struct muster_mesh muster_mesh;

/** Start from MUSTER_MESH_CONFIG_INIT. Members must agree on all but the timeout and device. */
typedef struct muster_mesh_config {
    size_t size; /**< Of this struct, which only grows at its end. */

    /** For muster_mesh_find(), and the name of the collective that opens the mesh. */
    const char *name;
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
 * Lays a mesh over `parent` and opens its communicators. Every member of `parent` calls it. One
 * round trip to the store compares the shapes and carries every id. It fails as comm.h describes.
 *
 * @param config NULL for all the defaults.
 * @param[out] mesh NULL if an offset or arrangement leaves the caller out. Freed with `parent`, or
 *                  earlier by muster_mesh_free().
 * @retval MUSTER_INVALID  The shape is wrong or does not fit. The peers get MUSTER_PEER_FAILED.
 * @retval MUSTER_MISMATCH Members disagree on the layout or the communicators.
 * @retval MUSTER_TIMEOUT  The error names the late ranks, and the groups whose ids they owe.
 * @retval MUSTER_CONFLICT The caller has a mesh of that name already.
 */
MUSTER_API muster_status muster_mesh_open(muster_group *parent, const char *shape,
                                          const muster_mesh_config *config, muster_mesh **mesh,
                                          muster_error *error);

/* Of the rest, only muster_mesh_check() involves the store or another rank. */

/**
 * @param any Any group of the same world.
 * @param[out] mesh The same handle as before, not a new one.
 * @retval MUSTER_NOT_FOUND The caller has no mesh of that name.
 */
MUSTER_API muster_status muster_mesh_find(muster_group *any, const char *name, muster_mesh **mesh,
                                          muster_error *error);

/** Valid as long as the mesh. The caller is muster_rank() of the parent in the layout. */
MUSTER_API const muster_layout *muster_mesh_layout(const muster_mesh *mesh);
MUSTER_API muster_group *muster_mesh_parent(const muster_mesh *mesh);
/** NULL for a mesh without one, and for a view. */
MUSTER_API const char *muster_mesh_name(const muster_mesh *mesh);

/**
 * The caller's group along `axes`. Groups of the same members are one handle, in a mesh and all
 * its slices. Along one axis, muster_rank() of the group is the caller's coordinate.
 *
 * @param axes NULL for the whole mesh.
 * @param[out] group NULL if a choice of indices leaves the caller out. The mesh owns it.
 */
MUSTER_API muster_status muster_mesh_group(muster_mesh *mesh, const char *axes,
                                           muster_group **group, muster_error *error);

/**
 * The communicator of the caller's group along `axes`, or NULL if there is no such group or it has
 * none. To open one later, pass the group to muster_comm_open().
 */
MUSTER_API muster_comm *muster_mesh_comm(muster_mesh *mesh, const char *axes);

/**
 * The caller's part of the mesh; see muster_layout_slice() and muster_layout_flatten().
 *
 * @param[out] slice, flat A view that shares the groups and communicators of the opened mesh, and
 *                         is freed with it, or earlier by muster_mesh_free().
 */
MUSTER_API muster_status muster_mesh_slice(muster_mesh *mesh, const char *axes, muster_mesh **slice,
                                           muster_error *error);
MUSTER_API muster_status muster_mesh_flatten(muster_mesh *mesh, const char *axes, const char *name,
                                             muster_mesh **flat, muster_error *error);

/** muster_comm_check() on each axis with a communicator, then on the whole. All members call. */
MUSTER_API muster_status muster_mesh_check(muster_mesh *mesh, int64_t timeout_ms,
                                           muster_error *error);

/**
 * muster_comm_abort() on every communicator of the opened mesh's groups, pairs included. They
 * share the one time limit. Accepts NULL.
 */
MUSTER_API void muster_mesh_abort(muster_mesh *mesh);

/** Frees the mesh with its name, views, groups and communicators. Accepts NULL. */
MUSTER_API void muster_mesh_free(muster_mesh *mesh);

/**
 * Frees every named mesh of the caller, and every group from muster_group_create().
 *
 * @param any Any group of the same world.
 */
MUSTER_API void muster_free_named(muster_group *any);

#endif
