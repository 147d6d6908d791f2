/* One HTTP connection to etcd, on which requests are posted one at a time. */
#pragma once

#include <stdatomic.h>

#include "server/core/batch.h"
#include "server/journal/etcd/config.h"
#include "server/journal/etcd/libcurl.h"

struct http_post {
    const char *url, *body;
    const char *token; /* May be NULL. */
    uint32_t connect_ms, timeout_ms;

    /* The outcome. */
    enum post_result {
        POST_ANSWERED,
        POST_TIMED_OUT,
        POST_FAILED,
        POST_DISTRUSTED, /* One side turned down the other's certificate, or ours is unusable. */
    } result;
    long status;
    struct batch answer; /* The caller frees it. */
    struct phrase failure;
};

struct http_transport {
    const struct libcurl *curl;
    const struct etcd_config *config;
    const atomic_bool *stop; /* Makes a post fail within a second. */
    CURL *handle;
    char error[CURL_ERROR_SIZE];
};

void http_transport_send(struct http_transport *transport, struct http_post *post);

/* Closes the connection. The next post connects afresh, and reads the certificates again. */
void http_transport_close(struct http_transport *transport);
