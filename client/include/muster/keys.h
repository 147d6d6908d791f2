/**
 * Keys, counters and queues. Keys and values are any bytes, and may be empty. Each change takes
 * effect exactly once, even across a reconnect. Include <muster/muster.h>.
 */
#ifndef MUSTER_KEYS_H
#define MUSTER_KEYS_H

#include "muster/world.h"

/** One namespace of keys and queues. */
typedef struct muster_keys muster_keys;

/** This generation's keys, which the next one does not see. Valid until muster_leave(). */
MUSTER_API muster_keys *muster_generation_keys(const muster_group *group);

/** The job's keys, which outlive restarts. Valid until muster_leave(). */
MUSTER_API muster_keys *muster_job_keys(const muster_group *group);

/**
 * Opens a job's keys without joining it. The config's rank settings are ignored.
 *
 * @param[out] keys Release with muster_disconnect().
 */
MUSTER_API muster_status muster_connect(const muster_config *config, muster_keys **keys,
                                        muster_error *error);

/** Only for keys from muster_connect(). Accepts NULL. */
MUSTER_API void muster_disconnect(muster_keys *keys);

MUSTER_API muster_status muster_set(muster_keys *keys, muster_view key, muster_view value,
                                    muster_error *error);

/** Sets all the keys or none. */
MUSTER_API muster_status muster_multi_set(muster_keys *keys, const muster_view *names,
                                          const muster_view *values, size_t count,
                                          muster_error *error);

/**
 * Blocks until `key` exists, then returns its value.
 *
 * @param[out] value Release with muster_bytes_free().
 * @retval MUSTER_TIMEOUT Nobody set the key in time; retrying is safe.
 */
MUSTER_API muster_status muster_get(muster_keys *keys, muster_view key, int64_t timeout_ms,
                                    muster_bytes *value, muster_error *error);

/**
 * Blocks until all the keys exist, then returns their values as of one moment.
 *
 * @param[out] values Release with muster_list_free().
 */
MUSTER_API muster_status muster_multi_get(muster_keys *keys, const muster_view *names, size_t count,
                                          int64_t timeout_ms, muster_list *values,
                                          muster_error *error);

/** Blocks until each of the keys has existed, even if it was deleted again. */
MUSTER_API muster_status muster_wait(muster_keys *keys, const muster_view *names, size_t count,
                                     int64_t timeout_ms, muster_error *error);

/** Tells, without waiting, whether all the keys exist. */
MUSTER_API muster_status muster_check(muster_keys *keys, const muster_view *names, size_t count,
                                      bool *exist, muster_error *error);

/**
 * Adds to a counter, which is stored as decimal text. A missing key counts as 0.
 *
 * @param[out] sum May be NULL.
 * @retval MUSTER_INVALID The key holds something else, or the sum does not fit in 64 bits.
 */
MUSTER_API muster_status muster_add(muster_keys *keys, muster_view key, int64_t amount,
                                    int64_t *sum, muster_error *error);

/**
 * Sets `key` only if it holds `*expected`, or, when `expected` is NULL, only if it is missing.
 *
 * @param[out] swapped Whether it was set.
 * @param[out] current May be NULL. What the key holds afterwards, with NULL data if it is
 *                     missing. Release with muster_bytes_free().
 */
MUSTER_API muster_status muster_compare_set(muster_keys *keys, muster_view key,
                                            const muster_view *expected, muster_view desired,
                                            bool *swapped, muster_bytes *current,
                                            muster_error *error);

/** Creates the key if it is missing. */
MUSTER_API muster_status muster_append(muster_keys *keys, muster_view key, muster_view value,
                                       muster_error *error);

/** @param[out] existed May be NULL. A missing key is no error. */
MUSTER_API muster_status muster_delete(muster_keys *keys, muster_view key, bool *existed,
                                       muster_error *error);

/** @param[out] names The keys that start with `prefix`, in byte order. See muster_list_free(). */
MUSTER_API muster_status muster_list_keys(muster_keys *keys, muster_view prefix, muster_list *names,
                                          muster_error *error);

/**
 * Blocks until `key` differs from what the caller last saw. Calling it in a loop never misses the
 * latest value, though it may skip those in between; use a queue where each one matters.
 *
 * @param[in,out] revision Start with 0, which means "missing". Unchanged on failure.
 * @param[out] value NULL data if the key was deleted. Release with muster_bytes_free().
 */
MUSTER_API muster_status muster_watch(muster_keys *keys, muster_view key, uint64_t *revision,
                                      int64_t timeout_ms, muster_bytes *value, muster_error *error);

/** Queues are first in, first out. Their names are separate from those of keys. */
MUSTER_API muster_status muster_queue_push(muster_keys *keys, muster_view queue, muster_view item,
                                           muster_error *error);

/**
 * Blocks until the queue has an item, and takes it. The longest waiter is served first.
 *
 * @param[out] item Release with muster_bytes_free().
 */
MUSTER_API muster_status muster_queue_pop(muster_keys *keys, muster_view queue, int64_t timeout_ms,
                                          muster_bytes *item, muster_error *error);

MUSTER_API muster_status muster_queue_length(muster_keys *keys, muster_view queue, int64_t *length,
                                             muster_error *error);

#endif
