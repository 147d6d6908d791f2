/**
 * Roles, ordered sections, and failure detection during training. muster.h has the rules for all
 * functions. Include <muster/muster.h>.
 */
#ifndef MUSTER_COORDINATION_H
#define MUSTER_COORDINATION_H

#include <stdio.h>

#include "muster/types.h"

/** Returns whether the caller is rank 0 of the group. Never blocks. */
MUSTER_API bool muster_is_master(const muster_group *group);

/** Returns whether the caller is the group's last rank. Never blocks. */
MUSTER_API bool muster_is_last(const muster_group *group);

/** Returns whether the caller is local rank 0 of its node, whatever the group. Never blocks. */
MUSTER_API bool muster_is_node_master(const muster_group *group);

/**
 * On rank 0 of the group, calls fprintf() and fflush(), and blocks as they do.
 *
 * @return The number of bytes written, a negative number on failure, or 0 on the other ranks.
 */
MUSTER_API int muster_print_on_master(const muster_group *group, FILE *file, const char *format,
                                      ...) __attribute__((format(printf, 3, 4)));

/**
 * On local rank 0 of each node, calls fprintf() and fflush(), and blocks as they do.
 *
 * @return The number of bytes written, a negative number on failure, or 0 on the other ranks.
 */
MUSTER_API int muster_print_on_node_master(const muster_group *group, FILE *file,
                                           const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/** As `first` below: local rank 0 of every node goes first. */
#define MUSTER_NODE_MASTERS (-1)

/**
 * Begins a section that rank `first` runs before the others do, for example to fill a cache:
 *
 *     if (muster_priority_begin(world, "data", 0, timeout, &error) == MUSTER_OK) {
 *         const char *failure = download() ? NULL : "the download failed";
 *         muster_priority_end(world, "data", 0, failure, timeout, &error);
 *     }
 *
 * It returns at once on `first`, and blocks the other ranks until `first` ends the section. The
 * section is one collective, and fails as group.h describes. For nodes that should not wait for
 * each other, use the groups from muster_split_node().
 *
 * @param first A rank of the group, or MUSTER_NODE_MASTERS.
 * @retval MUSTER_INVALID     `first` is out of range.
 * @retval MUSTER_MISMATCH    Members disagree on `first`.
 * @retval MUSTER_PEER_FAILED The section failed on a rank that went first. The message says why.
 */
MUSTER_API muster_status muster_priority_begin(muster_group *group, const char *name, int first,
                                               int64_t timeout_ms, muster_error *error);

/**
 * Ends the section that muster_priority_begin() began with the same `name` and `first`. On a rank
 * that went first, it enters the collective, and blocks until every other member has arrived. On
 * the other ranks it returns MUSTER_OK at once.
 *
 * @param failure NULL, or why the section failed. It counts only on a rank that went first.
 * @retval MUSTER_PEER_FAILED A rank that went first, perhaps the caller, passed a `failure`.
 */
MUSTER_API muster_status muster_priority_end(muster_group *group, const char *name, int first,
                                             const char *failure, int64_t timeout_ms,
                                             muster_error *error);

/**
 * Aborts the whole job, and blocks until the store has answered. Every member's waits fail, now and
 * later, with MUSTER_ABORTED and `message`, and their alarms go off. muster-run does not restart an
 * aborted job. It fails only as muster.h describes.
 */
MUSTER_API muster_status muster_abort(muster_group *group, const char *message,
                                      muster_error *error);

/**
 * Tells whether the group can still work. While all is well it never blocks, and is cheap enough to
 * call at every step. After a loss it may block as muster_group_ranks() does. It knows of a loss or
 * an abort by the time any call fails because of it.
 *
 * @retval MUSTER_OK         As far as the caller has heard, no member is lost.
 * @retval MUSTER_PEER_LOST  The error names the lost members. Leaving in good order is no loss.
 * @retval MUSTER_ABORTED    The job was aborted. The error has the message.
 * @retval MUSTER_STALE      The caller itself is out of the job.
 * @retval MUSTER_STATE_LOST The store has restarted without the job.
 */
MUSTER_API muster_status muster_health(muster_group *group, muster_error *error);

/** `alarm` is what muster_health() would say of the world, and lasts for the call. */
typedef void muster_alarm_callback(void *context, const muster_error *alarm);

/**
 * Sets the world's alarm callback. It is called whenever muster_health() of the world has a new
 * failure to report, and at once if it has one already. Use it to release a thread that is stuck in
 * an all-reduce, with muster_mesh_abort() or muster_comm_abort().
 *
 * The callback runs on a thread of its own, so it may block. It may call anything but
 * muster_leave(), muster_rejoin() and this function. A world has one callback, and this function
 * blocks until the previous one has returned.
 *
 * @param callback NULL removes the callback.
 * @param context Passed to the callback. It must stay valid until the callback is replaced or the
 *                world is left.
 * @retval MUSTER_NO_MEMORY The thread could not start. The world then has no callback.
 */
MUSTER_API muster_status muster_on_alarm(muster_group *group, muster_alarm_callback *callback,
                                         void *context, muster_error *error);

/**
 * Returns a non-blocking eventfd that becomes readable whenever the alarm callback would be called.
 * muster_health() then tells what happened. Read 8 bytes from it to wait for the next alarm. The
 * world owns it, so do not close it. Never blocks.
 */
MUSTER_API int muster_alarm_fd(const muster_group *group);

/**
 * Records how far the caller has come, such as its step number. The next heartbeat carries it, and
 * `storectl status` names the ranks that lag. Never blocks or fails.
 */
MUSTER_API void muster_progress(muster_group *group, uint64_t progress);

#endif
