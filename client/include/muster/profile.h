/**
 * The speed of the links between a group's ranks, and the mesh that suits them. muster.h has the
 * rules for all functions. Include <muster/muster.h>.
 *
 * A network has *levels*, the fastest first. Each divides the ranks into *islands*, such as hosts
 * and then racks, and the last has one. A pair's link is that of the first level at which the two
 * share an island. Ranks are those of the group that was profiled.
 *
 * Only muster_profile() blocks. The other functions are arithmetic, and those that return a status
 * fail only with MUSTER_INVALID or MUSTER_NO_MEMORY.
 */
#ifndef MUSTER_PROFILE_H
#define MUSTER_PROFILE_H

#include "muster/comm.h"
#include "muster/layout.h"

/** What muster_profile() measured. It never changes, so threads may share it. */
typedef struct muster_network muster_network;

/** One way, with nothing else on the link, B bytes take `latency + B * time_per_byte` seconds. */
typedef struct muster_link {
    double latency, time_per_byte;
} muster_link;

/** The collectives whose time muster_network_cost() estimates. */
typedef enum muster_collective {
    MUSTER_ALLREDUCE = 0,
    MUSTER_ALLGATHER = 1,
    MUSTER_REDUCE_SCATTER = 2,
    MUSTER_ALL_TO_ALL = 3
} muster_collective;

/**
 * Measures the links between the members, and blocks until all of them have called it and the
 * measuring is done. The network should be otherwise idle. All members get the same result, or all
 * fail.
 *
 * It opens and frees a communicator of its own, and so fails as comm.h describes. If that has a
 * GPU, it measures between device memory.
 *
 * @param config NULL for all the defaults.
 * @param[out] network Release with muster_network_free(). It may outlive the group.
 * @retval MUSTER_UNSUPPORTED The backend is "store", which uses no link between ranks, or is oneCCL
 *                            on a GPU.
 */
MUSTER_API muster_status muster_profile(muster_group *group, const muster_comm_config *config,
                                        int64_t timeout_ms, muster_network **network,
                                        muster_error *error);

/** Frees a network. Accepts NULL. */
MUSTER_API void muster_network_free(muster_network *network);

/** Returns the number of ranks that were profiled. */
MUSTER_API int muster_network_size(const muster_network *network);

/** Returns the number of levels, which is 0 for a group of one rank. */
MUSTER_API int muster_network_level_count(const muster_network *network);

/** Returns how many rounds of simultaneous pairs the measuring took. */
MUSTER_API int muster_network_rounds(const muster_network *network);

/**
 * Gives the link and the islands of one level, where level 0 is the fastest.
 *
 * @param[out] islands NULL, or room for muster_network_size() numbers. Gets each rank's island.
 *                     Islands are numbered from 0, in the order of their lowest ranks.
 * @retval MUSTER_INVALID There is no such level.
 */
MUSTER_API muster_status muster_network_level(const muster_network *network, int level,
                                              muster_link *link, int *islands, muster_error *error);

/**
 * Gives the link between `rank` and `peer`. Between a rank and itself, both figures are 0.
 *
 * @retval MUSTER_INVALID A rank is out of range.
 */
MUSTER_API muster_status muster_network_link(const muster_network *network, int rank, int peer,
                                             muster_link *link, muster_error *error);

/**
 * Gives the slowest link within any group along `axes`.
 *
 * @param layout NULL for all the ranks on one axis.
 * @param axes NULL for all the axes.
 * @retval MUSTER_INVALID `axes` is wrong, or the layout has a rank that was not profiled.
 */
MUSTER_API muster_status muster_network_axis(const muster_network *network,
                                             const muster_layout *layout, const char *axes,
                                             muster_link *link, muster_error *error);

/**
 * Estimates the time of a collective on groups of n ranks along `axes`. With the link from
 * muster_network_axis(), that is `latency + f * size * time_per_byte`, where f is (n - 1) / n, or
 * twice that for an all-reduce.
 *
 * @param size The bytes of the larger of one rank's input and output.
 * @retval MUSTER_INVALID As for muster_network_axis(), or `collective` is unknown.
 */
MUSTER_API muster_status muster_network_cost(const muster_network *network,
                                             const muster_layout *layout, const char *axes,
                                             muster_collective collective, uint64_t size,
                                             double *seconds, muster_error *error);

/**
 * Arranges the ranks so that the last axis has the fastest links, the axis before it the next
 * fastest, and so on. With one level the ranks keep their order. To open the mesh, give
 * muster_mesh_open() the layout's muster_layout_shape(), and `arrangement` in its config.
 *
 * @param shape NULL to choose one: an axis for each level, as far as the islands divide evenly.
 * @param[out] arrangement NULL, or room for muster_network_size() numbers. Gets each cell's rank.
 * @param[out] layout Release with muster_layout_free().
 * @retval MUSTER_INVALID The shape is malformed, or does not fit the number of ranks.
 */
MUSTER_API muster_status muster_best_mesh(const muster_network *network, const char *shape,
                                          int *arrangement, muster_layout **layout,
                                          muster_error *error);

#endif
