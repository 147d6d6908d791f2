/* Reads a public config struct that may come from an older or newer release. */
#pragma once

#include "common/error.h"

/*
 * Copies what both sides know of `given`, which may be NULL, over the defaults in `config`.
 * `last_at` is the offset of the first release's last field, which every program's config has.
 */
static inline muster_status sized_read(void *config, const void *given, size_t last_at,
                                       const char *initializer, muster_error *error)
{
    enum {
        LARGEST = 4096
    };
    if (given == NULL) {
        return MUSTER_OK;
    }
    size_t ours = *(size_t *)config;
    size_t theirs = *(const size_t *)given;
    if (theirs <= last_at || theirs > LARGEST || theirs % sizeof(size_t) != 0) {
        return error_set(error, MUSTER_INVALID, "a config has size %zu; start it from %s", theirs,
                         initializer);
    }
    memcpy(config, given, MIN(ours, theirs));
    *(size_t *)config = ours;
    return MUSTER_OK;
}
