/**
 * Groups, and the collectives that the store computes on them. muster.h has the rules for all
 * functions. Include <muster/muster.h>.
 *
 * Collectives match by group and name, never by a count of calls. A NULL name stands for the
 * operation's own, such as "barrier". A name can be used again and again: each call joins the
 * oldest instance that the caller has not joined yet. Threads that run collectives on one group at
 * the same time should therefore use different names.
 *
 * An instance has one outcome for every member, latecomers included. Any collective can fail with
 * these statuses, besides those in muster.h:
 *
 * - MUSTER_TIMEOUT: the earliest deadline passed. The error names the missing ranks, their hosts,
 *   and what they wait in instead.
 * - MUSTER_PEER_LOST: a member died, left, or freed the group. Other groups carry on.
 * - MUSTER_MISMATCH: members disagree on the operation, root or rank list.
 * - MUSTER_PEER_FAILED: a member passed a bad argument or was interrupted. That member itself gets
 *   its own status, such as MUSTER_INVALID.
 * - MUSTER_ABORTED: the job was aborted.
 *
 * Ranks in arguments are ranks of the group. Ranks in errors are world ranks.
 */
#ifndef MUSTER_GROUP_H
#define MUSTER_GROUP_H

#include "muster/types.h"

/** The colour of a rank that takes part in a split but joins no group. */
#define MUSTER_NO_COLOR (-1)

/** Returns the caller's rank in the group, from 0. Never blocks. */
MUSTER_API int muster_rank(const muster_group *group);

/** Returns the number of members, which a loss does not change. Never blocks. */
MUSTER_API int muster_size(const muster_group *group);

/** Returns what messages call the group, such as "world" or "tp[3]". Never blocks. */
MUSTER_API const char *muster_group_name(const muster_group *group);

/**
 * Lists the members' world ranks, in group order. A split tells each member only its own rank, so
 * the first call on such a group blocks for one round trip to the store, and can fail as muster.h
 * describes.
 *
 * @param[out] ranks Room for muster_size() numbers. Unchanged on failure.
 */
MUSTER_API muster_status muster_group_ranks(muster_group *group, int *ranks, muster_error *error);

/**
 * Translates a rank between two groups of one world. It may block as muster_group_ranks() does.
 *
 * @param[out] translated The rank in `to` of the member `rank` of `from`. It is -1 if that member
 *                        is not in `to`, which is no error, and on failure.
 * @retval MUSTER_INVALID `rank` is out of range, or the groups belong to different worlds.
 */
MUSTER_API muster_status muster_translate_rank(muster_group *from, int rank, muster_group *to,
                                               int *translated, muster_error *error);

/** A collective that blocks until every member has called it. */
MUSTER_API muster_status muster_barrier(muster_group *group, const char *name, int64_t timeout_ms,
                                        muster_error *error);

/**
 * A collective that gives every member the root's `data`. It blocks until every member has called
 * it. The `data` of the other members is ignored.
 *
 * @param[out] received Release with muster_bytes_free(). The root gets a copy too.
 * @retval MUSTER_INVALID   `root` is out of range.
 * @retval MUSTER_TOO_LARGE `data` exceeds the store's --max-value-bytes.
 */
MUSTER_API muster_status muster_broadcast(muster_group *group, const char *name, muster_view data,
                                          int root, int64_t timeout_ms, muster_bytes *received,
                                          muster_error *error);

/**
 * A collective that gives every member everyone's `data`, which may differ in size. It blocks until
 * every member has called it.
 *
 * @param[out] received One item for each member, in group order. Release with muster_list_free().
 * @retval MUSTER_TOO_LARGE `data` exceeds the store's --max-value-bytes.
 */
MUSTER_API muster_status muster_allgather(muster_group *group, const char *name, muster_view data,
                                          int64_t timeout_ms, muster_list *received,
                                          muster_error *error);

/**
 * A collective that divides a group as MPI_Comm_split() and ncclCommSplit() do. It blocks until
 * every member has called it. The members with one colour form a group, ordered by `key` and then
 * by their rank in `parent`.
 *
 * @param color 0 or more, or MUSTER_NO_COLOR.
 * @param[out] child NULL for MUSTER_NO_COLOR. Release with muster_group_free(). It may outlive
 *                   `parent`, and can be split again.
 * @retval MUSTER_INVALID `color` is less than MUSTER_NO_COLOR.
 */
MUSTER_API muster_status muster_split(muster_group *parent, const char *name, int color, int key,
                                      int64_t timeout_ms, muster_group **child,
                                      muster_error *error);

/**
 * A collective that divides a group by lists. It blocks until every member has called it. Each
 * member passes the ranks of its own new group in their new order, or no ranks.
 *
 * @param[out] child NULL if `count` is 0. Release with muster_group_free().
 * @retval MUSTER_INVALID  The list repeats a rank, has one out of range, or lacks the caller.
 * @retval MUSTER_MISMATCH The members of a new group passed different lists.
 */
MUSTER_API muster_status muster_split_ranks(muster_group *parent, const char *name,
                                            const int *ranks, size_t count, int64_t timeout_ms,
                                            muster_group **child, muster_error *error);

/**
 * A collective that divides a group into one group for each node, keeping its order. It blocks
 * until every member has called it.
 *
 * @param[out] child Release with muster_group_free().
 */
MUSTER_API muster_status muster_split_node(muster_group *parent, const char *name,
                                           int64_t timeout_ms, muster_group **child,
                                           muster_error *error);

/**
 * A collective that makes a group of the survivors. It blocks until each member has called it or is
 * gone, so a loss does not fail it. Every caller gets the same members, in their old order.
 *
 * muster-run restarts or ends a job that has lost a rank, unless it has --keep-survivors.
 *
 * @param[out] survivors Release with muster_group_free().
 */
MUSTER_API muster_status muster_shrink(muster_group *group, const char *name, int64_t timeout_ms,
                                       muster_group **survivors, muster_error *error);

/**
 * A collective that makes a named group. Only the new group's members call it, each with the same
 * list, and it blocks until all of them have. The list's order is kept.
 *
 * @param name It belongs to this group, throughout the world, until all members have freed it.
 * @param ranks Ranks of `parent`, the caller's among them.
 * @param[out] group Release with muster_group_free() or muster_free_named().
 * @retval MUSTER_INVALID  The name is NULL or empty, or the list is empty, repeats a rank, has one
 *                         out of range, or lacks the caller.
 * @retval MUSTER_CONFLICT Another group has that name.
 */
MUSTER_API muster_status muster_group_create(muster_group *parent, const char *name,
                                             const int *ranks, size_t count, int64_t timeout_ms,
                                             muster_group **group, muster_error *error);

/**
 * Finds a group that the caller made with muster_group_create(). Never blocks.
 *
 * @param any Any group of the same world.
 * @param[out] group The same handle as before, so free it only once.
 * @retval MUSTER_NOT_FOUND The caller has no such group.
 */
MUSTER_API muster_status muster_group_find(muster_group *any, const char *name,
                                           muster_group **group, muster_error *error);

/**
 * Frees a group with the meshes and communicators made on it. No other call on any of them may be
 * running. It blocks only as muster_comm_free() does for each communicator. The store frees its
 * part when every member has called this.
 *
 * Does nothing to NULL, a world, or a group that a mesh or a pair owns.
 */
MUSTER_API void muster_group_free(muster_group *group);

#endif
