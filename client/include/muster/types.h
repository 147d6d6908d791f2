/** Statuses, errors and bytes. No function here blocks or fails. Include <muster/muster.h>. */
#ifndef MUSTER_TYPES_H
#define MUSTER_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
#define MUSTER_API extern "C" __attribute__((visibility("default")))
#else
#define MUSTER_API extern __attribute__((visibility("default")))
#endif

/** The release that these headers belong to. muster_version() tells that of the library. */
#define MUSTER_VERSION_MAJOR 2
#define MUSTER_VERSION_MINOR 0
#define MUSTER_VERSION_PATCH 0

/** A number in a config that is left to the environment or the default. */
#define MUSTER_UNSET (-1)

/** As a timeout: the one configured at joining. 0 does not wait. */
#define MUSTER_DEFAULT_TIMEOUT (-1)

/** A rank's membership of an ordered set of ranks. The world is one. */
typedef struct muster_group muster_group;

/** Later releases may add codes; treat one you do not know as a failure. */
typedef enum muster_status {
    MUSTER_OK = 0,
    MUSTER_INVALID = 1,          /**< An argument or setting is wrong. Nothing changed. */
    MUSTER_TIMEOUT = 2,          /**< The deadline passed; the error names who was missing. */
    MUSTER_PEER_LOST = 3,        /**< A member that was needed has died or left. */
    MUSTER_MISMATCH = 4,         /**< Members disagree; the message shows both sides. */
    MUSTER_PEER_FAILED = 5,      /**< A member could not do its part, and said why. */
    MUSTER_ABORTED = 6,          /**< A member called muster_abort(). */
    MUSTER_STALE = 7,            /**< The caller's lease, generation or attempt is over. */
    MUSTER_NOT_FOUND = 8,        /**< Nothing has that name. */
    MUSTER_CONFLICT = 9,         /**< The rank or name is taken. */
    MUSTER_TOO_LARGE = 10,       /**< A limit, which the message states, would be passed. */
    MUSTER_DENIED = 11,          /**< The store does not serve this caller. */
    MUSTER_UNAVAILABLE = 12,     /**< No store answered in time. Nothing changed. */
    MUSTER_OUTCOME_UNKNOWN = 13, /**< The store was lost after the request was sent. */
    MUSTER_STATE_LOST = 14,      /**< The store restarted and no longer holds the job. */
    MUSTER_INTERRUPTED = 15,     /**< muster_config.interrupted asked to stop waiting. */
    MUSTER_NO_MEMORY = 16,
    MUSTER_PROTOCOL = 17,      /**< The other end is not a store that this library can talk to. */
    MUSTER_UNSUPPORTED = 18,   /**< A library, device or feature is missing. */
    MUSTER_BACKEND_FAILED = 19 /**< The collective library failed; the message quotes it. */
} muster_status;

/** The ranks `first`, `first + stride` and so on, `count` in all. */
typedef struct muster_rank_run {
    int first, count, stride;
} muster_rank_run;

/** Why a call failed. It owns no memory, so there is nothing to free. */
typedef struct muster_error {
    muster_status status;
    /** One line of UTF-8 for people, with the cause and the remedy. Its wording may change. */
    char message[2048];
    /** How many world ranks are at fault: missing, lost, failed or in disagreement. */
    int rank_count;
    /** Those ranks. They cover fewer than `rank_count` only if they need more runs than fit. */
    int run_count;
    muster_rank_run runs[128];
    uint64_t reserved[16]; /**< Zero. Callers allocate this struct, so its size can never change. */
} muster_error;

/** Bytes that the caller lends for one call. `data` may be NULL if `size` is 0. */
typedef struct muster_view {
    const void *data;
    size_t size;
} muster_view;

/** Bytes that the caller owns. A NUL follows them, so text can be used as it is. */
typedef struct muster_bytes {
    void *data;
    size_t size;
} muster_bytes;

/** Several byte strings that the caller owns, and frees together. No NUL follows an item. */
typedef struct muster_list {
    muster_view *items;
    size_t count;
} muster_list;

/** Returns a view of `size` bytes at `data`. It copies nothing. */
static inline muster_view muster_data(const void *data, size_t size)
{
    muster_view view = {data, size};
    return view;
}

/** Returns a view of `string` without its NUL. It copies nothing. `string` must not be NULL. */
static inline muster_view muster_text(const char *string)
{
    return muster_data(string, strlen(string));
}

/** Frees the data and leaves `*bytes` empty. Accepts NULL, and bytes that are empty already. */
MUSTER_API void muster_bytes_free(muster_bytes *bytes);

/** Frees all the items and leaves `*list` empty. Accepts NULL, and a list that is empty already. */
MUSTER_API void muster_list_free(muster_list *list);

/** Returns the world rank at fault number `index`, from 0, or -1 past the last in `error`. */
MUSTER_API int muster_error_rank(const muster_error *error, int index);

/** Returns a static string such as "MUSTER_TIMEOUT". It is not NULL even for an unknown status. */
MUSTER_API const char *muster_status_name(muster_status status);

/** Returns the version of the loaded library as a static string, such as "2.0.0". */
MUSTER_API const char *muster_version(void);

#endif
