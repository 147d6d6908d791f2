/**
 * Keys, counters and queues. muster.h has the rules for all functions, and the statuses of any call
 * that reaches the store. Include <muster/muster.h>.
 *
 * Keys and values are any bytes, and may be empty. Each change takes effect exactly once, even
 * across a reconnect. Threads may share a handle, and one thread's wait does not hold up another's
 * calls.
 *
 * A call that "takes one round trip" blocks only until the store answers, for the default timeout
 * at most.
 */
#ifndef MUSTER_KEYS_H
#define MUSTER_KEYS_H

#include "muster/world.h"

/** One namespace of keys and queues. */
typedef struct muster_keys muster_keys;

/**
 * Returns this generation's keys, which the next generation does not see. The world owns the handle
 * until muster_leave(). Never blocks.
 */
MUSTER_API muster_keys *muster_generation_keys(const muster_group *group);

/**
 * Returns the job's keys, which outlive restarts. The world owns the handle until muster_leave().
 * Never blocks.
 */
MUSTER_API muster_keys *muster_job_keys(const muster_group *group);

/**
 * Opens a job's keys without joining the job. Blocks until a store answers, for the config's
 * `timeout_ms` at most.
 *
 * @param config NULL for all the defaults. Its rank settings are ignored.
 * @param[out] keys Release with muster_disconnect().
 * @retval MUSTER_INVALID     A setting or an environment variable is wrong.
 * @retval MUSTER_DENIED      The token or a certificate was not accepted.
 * @retval MUSTER_UNAVAILABLE No store answered in time.
 */
MUSTER_API muster_status muster_connect(const muster_config *config, muster_keys **keys,
                                        muster_error *error);

/**
 * Closes and frees a handle from muster_connect(), without waiting for the store. No other call on
 * it may be running. Does nothing to NULL, or to the keys of a world.
 */
MUSTER_API void muster_disconnect(muster_keys *keys);

/**
 * Sets `key` to `value`, and wakes those who wait for it. Takes one round trip.
 *
 * @retval MUSTER_TOO_LARGE The key, the value or the job's data would exceed a limit.
 */
MUSTER_API muster_status muster_set(muster_keys *keys, muster_view key, muster_view value,
                                    muster_error *error);

/**
 * Sets `names[i]` to `values[i]` for each of `count` keys, all or none. Takes one round trip.
 *
 * @retval MUSTER_TOO_LARGE A key, a value, the request or the job's data would exceed a limit.
 */
MUSTER_API muster_status muster_multi_set(muster_keys *keys, const muster_view *names,
                                          const muster_view *values, size_t count,
                                          muster_error *error);

/**
 * Blocks until `key` exists, then returns its value.
 *
 * @param[out] value Release with muster_bytes_free().
 * @retval MUSTER_TIMEOUT Nobody set the key in time. Retrying is safe.
 */
MUSTER_API muster_status muster_get(muster_keys *keys, muster_view key, int64_t timeout_ms,
                                    muster_bytes *value, muster_error *error);

/**
 * Blocks until all `count` keys exist, then returns their values as of one moment.
 *
 * @param[out] values One item for each name, in order. Release with muster_list_free().
 * @retval MUSTER_TIMEOUT A key was not set in time. Retrying is safe.
 */
MUSTER_API muster_status muster_multi_get(muster_keys *keys, const muster_view *names, size_t count,
                                          int64_t timeout_ms, muster_list *values,
                                          muster_error *error);

/**
 * Blocks until each of the `count` keys has existed, even if it was deleted again.
 *
 * @retval MUSTER_TIMEOUT A key was not set in time. Retrying is safe.
 */
MUSTER_API muster_status muster_wait(muster_keys *keys, const muster_view *names, size_t count,
                                     int64_t timeout_ms, muster_error *error);

/**
 * Tells whether all `count` keys exist, without waiting for them. Takes one round trip.
 *
 * @param[out] exist False if a key is missing, which is no error.
 */
MUSTER_API muster_status muster_check(muster_keys *keys, const muster_view *names, size_t count,
                                      bool *exist, muster_error *error);

/**
 * Adds `amount` to a counter atomically. The counter is stored as decimal text, and a missing key
 * counts as 0. Takes one round trip.
 *
 * @param[out] sum The new value. May be NULL.
 * @retval MUSTER_INVALID The key holds something else, or the sum does not fit in 64 bits.
 */
MUSTER_API muster_status muster_add(muster_keys *keys, muster_view key, int64_t amount,
                                    int64_t *sum, muster_error *error);

/**
 * Sets `key` to `desired` only if it holds `*expected`, or, when `expected` is NULL, only if it is
 * missing. Takes one round trip.
 *
 * @param[out] swapped Whether the key was set. A failed comparison is no error.
 * @param[out] current May be NULL. What the key holds afterwards, with NULL data if it is missing.
 *                     Release with muster_bytes_free().
 * @retval MUSTER_TOO_LARGE The key, the value or the job's data would exceed a limit.
 */
MUSTER_API muster_status muster_compare_set(muster_keys *keys, muster_view key,
                                            const muster_view *expected, muster_view desired,
                                            bool *swapped, muster_bytes *current,
                                            muster_error *error);

/**
 * Appends `value` to `key` atomically, and creates the key if it is missing. Takes one round trip.
 *
 * @retval MUSTER_TOO_LARGE The longer value or the job's data would exceed a limit.
 */
MUSTER_API muster_status muster_append(muster_keys *keys, muster_view key, muster_view value,
                                       muster_error *error);

/**
 * Deletes `key`. Takes one round trip.
 *
 * @param[out] existed May be NULL. False if the key was missing, which is no error.
 */
MUSTER_API muster_status muster_delete(muster_keys *keys, muster_view key, bool *existed,
                                       muster_error *error);

/**
 * Lists the keys that start with `prefix`. Takes one round trip.
 *
 * @param[out] names The keys, in byte order. Release with muster_list_free().
 */
MUSTER_API muster_status muster_list_keys(muster_keys *keys, muster_view prefix, muster_list *names,
                                          muster_error *error);

/**
 * Blocks until `key` differs from what the caller last saw. Calling it in a loop never misses the
 * latest value, but may skip those in between. Use a queue where each value matters.
 *
 * @param[in,out] revision Start with 0, which means "missing". Unchanged on failure.
 * @param[out] value NULL data if the key was deleted. Release with muster_bytes_free().
 * @retval MUSTER_TIMEOUT The key did not change in time. Retrying is safe.
 */
MUSTER_API muster_status muster_watch(muster_keys *keys, muster_view key, uint64_t *revision,
                                      int64_t timeout_ms, muster_bytes *value, muster_error *error);

/**
 * Adds `item` to the end of a queue, which is first in, first out. The names of queues are separate
 * from those of keys. Takes one round trip.
 *
 * @retval MUSTER_TOO_LARGE The item or the job's data would exceed a limit.
 */
MUSTER_API muster_status muster_queue_push(muster_keys *keys, muster_view queue, muster_view item,
                                           muster_error *error);

/**
 * Blocks until the queue has an item, then removes and returns it. The caller that has waited
 * longest is served first.
 *
 * @param[out] item Release with muster_bytes_free().
 * @retval MUSTER_TIMEOUT The queue stayed empty. Retrying is safe.
 */
MUSTER_API muster_status muster_queue_pop(muster_keys *keys, muster_view queue, int64_t timeout_ms,
                                          muster_bytes *item, muster_error *error);

/**
 * Counts the items in a queue. Takes one round trip.
 *
 * @param[out] length 0 for a queue that was never used.
 */
MUSTER_API muster_status muster_queue_length(muster_keys *keys, muster_view queue, int64_t *length,
                                             muster_error *error);

#endif
