/**
 * Groups, and the collectives that the store computes on them. Include <muster/muster.h>.
 *
 * Collectives match by group and name. A NULL name stands for the operation's own, such as
 * "barrier". A name can be used again and again: each call joins the oldest instance that the
 * caller has not joined yet. An instance has one outcome for every member, latecomers included:
 *
 * - MUSTER_TIMEOUT: the earliest deadline passed. The error names the missing ranks, their
 *   hosts, and what they wait in instead.
 * - MUSTER_PEER_LOST: a member died, left, or freed the group.
 * - MUSTER_MISMATCH: members disagree on the operation, root or rank list.
 * - MUSTER_PEER_FAILED: a member passed a bad argument or was interrupted. That member itself
 *   gets its own status, such as MUSTER_INVALID.
 * - MUSTER_ABORTED: the job was aborted.
 *
 * Ranks in arguments are ranks of the group. Ranks in errors are world ranks.
 */
#ifndef MUSTER_GROUP_H
#define MUSTER_GROUP_H

#include "muster/types.h"

/** The colour of a rank that takes part in a split but joins no group. */
#define MUSTER_NO_COLOR (-1)

/* These never block or fail. */
MUSTER_API int muster_rank(const muster_group *group);
MUSTER_API int muster_size(const muster_group *group);
/** What messages call the group, such as "world" or "tp[3]". */
MUSTER_API const char *muster_group_name(const muster_group *group);

/**
 * The members' world ranks, in group order. A split sends each rank only its own place, so the
 * first call on such a group asks the store.
 *
 * @param[out] ranks Room for muster_size() numbers.
 */
MUSTER_API muster_status muster_group_ranks(muster_group *group, int *ranks, muster_error *error);

/**
 * Translates between two groups of one world.
 *
 * @param[out] translated The rank in `to` of the member `rank` of `from`, or -1 if it has none.
 */
MUSTER_API muster_status muster_translate_rank(muster_group *from, int rank, muster_group *to,
                                               int *translated, muster_error *error);

/** Blocks until every member has called it. */
MUSTER_API muster_status muster_barrier(muster_group *group, const char *name, int64_t timeout_ms,
                                        muster_error *error);

/**
 * Gives every member the root's `data`; that of the others is ignored.
 *
 * @param[out] received Release with muster_bytes_free(). The root gets a copy too.
 */
MUSTER_API muster_status muster_broadcast(muster_group *group, const char *name, muster_view data,
                                          int root, int64_t timeout_ms, muster_bytes *received,
                                          muster_error *error);

/**
 * Gives every member everyone's `data`, which may differ in size.
 *
 * @param[out] received One item a member, in group order. Release with muster_list_free().
 */
MUSTER_API muster_status muster_allgather(muster_group *group, const char *name, muster_view data,
                                          int64_t timeout_ms, muster_list *received,
                                          muster_error *error);

/**
 * Divides a group as MPI_Comm_split() and ncclCommSplit() do. Every member calls it. Those with
 * one colour form a group, ordered by key and then by their rank in `parent`.
 *
 * @param color 0 or more, or MUSTER_NO_COLOR.
 * @param[out] child NULL for MUSTER_NO_COLOR. Release with muster_group_free(). It does not
 *                   depend on `parent`, and can be split in turn.
 */
MUSTER_API muster_status muster_split(muster_group *parent, const char *name, int color, int key,
                                      int64_t timeout_ms, muster_group **child,
                                      muster_error *error);

/**
 * Divides a group by lists. Every member calls it with the ranks of its own new group, in the
 * order that they shall have, or with none. The store compares the lists.
 *
 * @param[out] child NULL if `count` is 0. Release with muster_group_free().
 */
MUSTER_API muster_status muster_split_ranks(muster_group *parent, const char *name,
                                            const int *ranks, size_t count, int64_t timeout_ms,
                                            muster_group **child, muster_error *error);

/** Divides a group into one for each node, keeping its order. Every member calls it. */
MUSTER_API muster_status muster_split_node(muster_group *parent, const char *name,
                                           int64_t timeout_ms, muster_group **child,
                                           muster_error *error);

/**
 * Makes a group of the survivors. It completes when each member has called it or is gone, and
 * every caller gets the same members, in their old order.
 *
 * @param[out] survivors Release with muster_group_free().
 */
MUSTER_API muster_status muster_shrink(muster_group *group, const char *name, int64_t timeout_ms,
                                       muster_group **survivors, muster_error *error);

/**
 * Makes a named group. Only its members call, each with the same list, whose order is kept.
 *
 * @param name Not NULL. It belongs to this group, throughout the world, until all have freed it.
 * @param ranks Ranks of `parent`, the caller's among them.
 * @param[out] group Release with muster_group_free().
 * @retval MUSTER_CONFLICT Another group has that name.
 */
MUSTER_API muster_status muster_group_create(muster_group *parent, const char *name,
                                             const int *ranks, size_t count, int64_t timeout_ms,
                                             muster_group **group, muster_error *error);

/**
 * Finds a group that the caller made with muster_group_create(). It asks nobody.
 *
 * @param any Any group of the same world.
 * @param[out] group The same handle as before, not a new one.
 * @retval MUSTER_NOT_FOUND The caller has no such group.
 */
MUSTER_API muster_status muster_group_find(muster_group *any, const char *name,
                                           muster_group **group, muster_error *error);

/**
 * Frees a group with the meshes and communicators made on it. The store frees its part when
 * every member has done so. It does nothing to NULL, a world, or a group that a mesh owns.
 */
MUSTER_API void muster_group_free(muster_group *group);

#endif
