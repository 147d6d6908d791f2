/** Roles, ordered sections, and hearing of trouble during training. Include <muster/muster.h>. */
#ifndef MUSTER_COORDINATION_H
#define MUSTER_COORDINATION_H

#include <stdio.h>

#include "muster/types.h"

/** Whether the caller is rank 0 of the group, its last rank, or local rank 0 of its node. */
MUSTER_API bool muster_is_master(const muster_group *group);
MUSTER_API bool muster_is_last(const muster_group *group);
MUSTER_API bool muster_is_node_master(const muster_group *group);

/** Like fprintf() followed by fflush(), on that rank only. Elsewhere they return 0. */
MUSTER_API int muster_print_on_master(const muster_group *group, FILE *file, const char *format,
                                      ...) __attribute__((format(printf, 3, 4)));
MUSTER_API int muster_print_on_node_master(const muster_group *group, FILE *file,
                                           const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/** As `first` below: local rank 0 of every node goes first. */
#define MUSTER_NODE_MASTERS (-1)

/**
 * A section that rank `first` runs before the others do, say to fill a cache:
 *
 *     if (muster_priority_begin(world, "data", 0, timeout, &error) == MUSTER_OK) {
 *         const char *failure = download() ? NULL : "the download failed";
 *         muster_priority_end(world, "data", 0, failure, timeout, &error);
 *     }
 *
 * It is one collective, which the others enter in `begin` and `first` enters in `end`. For nodes
 * that should not wait for each other, use the groups from muster_split_node().
 *
 * @param failure NULL, or why the section failed. From a rank that went first, it releases the
 *                others with MUSTER_PEER_FAILED and this text; `end` returns that status too.
 */
MUSTER_API muster_status muster_priority_begin(muster_group *group, const char *name, int first,
                                               int64_t timeout_ms, muster_error *error);
MUSTER_API muster_status muster_priority_end(muster_group *group, const char *name, int first,
                                             const char *failure, int64_t timeout_ms,
                                             muster_error *error);

/**
 * Aborts the whole job. Every member's waits fail, now and later, with MUSTER_ABORTED and this
 * message, and their alarms go off. muster-run does not restart an aborted job.
 */
MUSTER_API muster_status muster_abort(muster_group *group, const char *message,
                                      muster_error *error);

/**
 * Tells whether the group can still work. While all is well, it asks nobody and is cheap.
 *
 * @retval MUSTER_OK        As far as the caller has heard, no member is lost.
 * @retval MUSTER_PEER_LOST The error names the lost members. Leaving in good order is no loss.
 * @retval MUSTER_ABORTED   The error has the message.
 * @retval MUSTER_STALE     The caller itself is out of the job.
 * @retval MUSTER_STATE_LOST The store has restarted without the job.
 */
MUSTER_API muster_status muster_health(muster_group *group, muster_error *error);

/** `alarm` is what muster_health() would say of the world, and lasts for the call. */
typedef void muster_alarm_callback(void *context, const muster_error *alarm);

/**
 * Calls `callback` whenever a member of the world is lost or the job is aborted, and at once if
 * that has happened already. It is the way to free a thread that is stuck in an all-reduce.
 *
 * The callback runs on a thread of its own, so it may block and may call anything but
 * muster_leave() and this function. A world has one callback; NULL removes it. When this
 * function returns, the one before is no longer running.
 */
MUSTER_API muster_status muster_on_alarm(muster_group *group, muster_alarm_callback *callback,
                                         void *context, muster_error *error);

/**
 * An eventfd that becomes readable at the same events; muster_health() then tells what happened.
 * Read 8 bytes from it to wait for the next one. It belongs to the world: do not close it.
 */
MUSTER_API int muster_alarm_fd(const muster_group *group);

/**
 * Records how far the caller has come, say its step number. The next heartbeat carries it, and
 * `storectl status` names the ranks that lag. It only stores a number.
 */
MUSTER_API void muster_progress(muster_group *group, uint64_t progress);

#endif
