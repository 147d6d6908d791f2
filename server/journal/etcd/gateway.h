/*
 * Calls to etcd's v3 JSON gateway. A call goes from member to member until one answers, which
 * hides their failures and their elections. It may so take effect twice, or after it has returned:
 * every write must be harmless then.
 */
#pragma once

#include <jansson.h>

#include "server/journal/etcd/post.h"
#include "server/journal/journal.h"

/* What all of a journal's threads share. */
struct cluster {
    struct etcd_config config;
    struct libcurl curl;
    _Atomic uint64_t id; /* From the first answer. */
    atomic_bool proven;  /* The flags have worked, so a refusal may pass and is not fatal. */
};

/* For one thread at a time. */
struct gateway {
    struct cluster *cluster;
    struct text *why; /* Every failure, in these calls and those built on them, is told here. */
    atomic_bool stop; /* From any thread: calls fail soon. */
    /* Why the last call failed: the request or its reply was too large, or we are not allowed. */
    bool too_large, denied;

    struct poster poster;
    size_t member;
    char *token;
};

struct etcd_call {
    const char *path; /* After /v3/. */
    json_t *request;  /* The call releases it. NULL stands for a lack of memory. */
    uint32_t slow_ms; /* How much longer than most it may take. */
    bool once;        /* No member is asked twice. */
    const struct phrase *only_url;
};

void gateway_open(struct gateway *gateway, struct cluster *cluster, struct text *why);
void gateway_close(struct gateway *gateway);

/* With JOURNAL_OK, the caller releases `*reply`, unless it passed NULL. */
enum journal_result gateway_call(struct gateway *gateway, struct etcd_call call, json_t **reply);

/* One of the Prometheus metrics of the member that answered last. Leaves `why` alone. */
bool gateway_metric(struct gateway *gateway, const char *name, double *value);

/* Sets `why` and returns `result`. */
enum journal_result gateway_fail(struct gateway *gateway, enum journal_result result,
                                 const char *format, ...) PRINTF_LIKE(3, 4);
enum journal_result gateway_no_memory(struct gateway *gateway);

/* etcd writes 64-bit numbers as strings, and leaves out those that are 0. */
uint64_t number_at(const json_t *object, const char *name);

/* The cluster's revision when it made this reply. */
uint64_t revision_of(const json_t *reply);
