/**
 * The speed of the links between a group's ranks, and the mesh that suits them. Include
 * <muster/muster.h>.
 *
 * A network has *levels*, the fastest first. Each divides the ranks into *islands*, such as hosts
 * and then racks, and the last has one. A pair's link is that of the first level at which the two
 * share an island. Ranks are those of the group that was profiled.
 */
#ifndef MUSTER_PROFILE_H
#define MUSTER_PROFILE_H

#include "muster/comm.h"
#include "muster/layout.h"

/** It never changes, so threads may share it. It does not depend on its group. */
typedef struct muster_network muster_network;

/** One way, with nothing else on the link, B bytes take `latency + B * time_per_byte` seconds. */
typedef struct muster_link {
    double latency, time_per_byte;
} muster_link;

typedef enum muster_collective {
    MUSTER_ALLREDUCE = 0,
    MUSTER_ALLGATHER = 1,
    MUSTER_REDUCE_SCATTER = 2,
    MUSTER_ALL_TO_ALL = 3
} muster_collective;

/**
 * Measures the links, over a communicator that it opens and frees, on device memory if that has a
 * device. Every member calls it, with the network otherwise idle, and all get the same result or
 * all fail. It fails as comm.h describes.
 *
 * @param config NULL for all the defaults.
 * @param[out] network Release with muster_network_free().
 * @retval MUSTER_UNSUPPORTED The backend is "store", which uses no link between ranks.
 */
MUSTER_API muster_status muster_profile(muster_group *group, const muster_comm_config *config,
                                        int64_t timeout_ms, muster_network **network,
                                        muster_error *error);

/* The rest is arithmetic, which fails only with MUSTER_INVALID or MUSTER_NO_MEMORY. */

/** Accepts NULL. */
MUSTER_API void muster_network_free(muster_network *network);

/** The number of ranks, of levels (0 for one rank), and of the rounds that measuring took. */
MUSTER_API int muster_network_size(const muster_network *network);
MUSTER_API int muster_network_level_count(const muster_network *network);
MUSTER_API int muster_network_rounds(const muster_network *network);

/**
 * @param[out] islands NULL, or room for muster_network_size() numbers. Gets each rank's island.
 *                     Those are numbered from 0, in the order of their lowest ranks.
 */
MUSTER_API muster_status muster_network_level(const muster_network *network, int level,
                                              muster_link *link, int *islands, muster_error *error);

/** Between a rank and itself, both figures are 0. */
MUSTER_API muster_status muster_network_link(const muster_network *network, int rank, int peer,
                                             muster_link *link, muster_error *error);

/**
 * The slowest link within any group along `axes`.
 *
 * @param layout NULL for all the ranks on one axis.
 * @param axes NULL for all of them.
 */
MUSTER_API muster_status muster_network_axis(const muster_network *network,
                                             const muster_layout *layout, const char *axes,
                                             muster_link *link, muster_error *error);

/**
 * Estimates a collective on groups of n ranks along `axes`, from muster_network_axis(), as
 * `latency + f * size * time_per_byte`. f is (n - 1) / n, and twice that for an all-reduce.
 *
 * @param size The bytes of the larger of one rank's input and output.
 */
MUSTER_API muster_status muster_network_cost(const muster_network *network,
                                             const muster_layout *layout, const char *axes,
                                             muster_collective collective, uint64_t size,
                                             double *seconds, muster_error *error);

/**
 * Arranges the ranks so that the last axis has the fastest links, the one before it the next, and
 * so on. With one level they keep their order. To open the mesh, give muster_mesh_open() the
 * layout's muster_layout_shape(), and `arrangement` in its config.
 *
 * @param shape NULL to choose one: an axis for each level, as far as the islands divide evenly.
 * @param[out] arrangement NULL, or room for muster_network_size() numbers. Gets each cell's rank.
 * @param[out] layout Release with muster_layout_free().
 */
MUSTER_API muster_status muster_best_mesh(const muster_network *network, const char *shape,
                                          int *arrangement, muster_layout **layout,
                                          muster_error *error);

#endif
