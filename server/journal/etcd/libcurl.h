/*
 * The functions of libcurl. It is loaded only for --etcd, since with its dependencies it would
 * double the size of every other store.
 */
#pragma once

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>

#include "base/text.h"

#define LIBCURL_FUNCTIONS(X)                                                                       \
    X(global_init)                                                                                 \
    X(easy_init)                                                                                   \
    X(easy_setopt)                                                                                 \
    X(easy_perform)                                                                                \
    X(easy_getinfo)                                                                                \
    X(easy_strerror)                                                                               \
    X(easy_cleanup)                                                                                \
    X(slist_append)                                                                                \
    X(slist_free_all)

struct libcurl {
#define DECLARE(name) __typeof__(curl_##name) *name;
    LIBCURL_FUNCTIONS(DECLARE)
#undef DECLARE
};

/* Loads the library, and never unloads it. Not thread-safe. */
bool libcurl_load(struct libcurl *curl, struct text *why);
