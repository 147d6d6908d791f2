/*
 * A client of etcd's v3 JSON gateway. A call goes from member to member until one answers, which
 * hides their failures and their elections. A call may therefore take effect twice, or after it has
 * returned, and every write must be harmless if it does.
 */
#pragma once

#include <jansson.h>

#include "server/journal/etcd/transport.h"
#include "server/journal/journal.h"

/* What all of a journal's threads share. */
struct etcd_cluster {
    struct etcd_config config;
    struct libcurl curl;
    _Atomic uint64_t id; /* The cluster id in the first answer. */
    atomic_bool proven;  /* The flags have worked once, so a later refusal may be temporary. */
};

/* Only one thread at a time may use a client. */
struct etcd_client {
    struct etcd_cluster *cluster;
    struct text *why; /* Receives the message of every failure, also in code built on this. */
    atomic_bool stop; /* Any thread may set it to make calls fail soon. */
    /* Why the last call failed: the request or its reply was too large, or we are not allowed. */
    bool too_large, denied;

    struct http_transport transport;
    size_t member;
    char *token;
};

struct etcd_call {
    const char *path; /* The part of the URL after /v3/. */
    json_t *request;  /* The call releases it. NULL stands for a lack of memory. */
    uint32_t slow_ms; /* Extra time for a call that is slow. */
    bool once;        /* No member is asked twice. */
    const struct phrase *only_url;
};

void etcd_client_open(struct etcd_client *client, struct etcd_cluster *cluster, struct text *why);
void etcd_client_close(struct etcd_client *client);

/* With JOURNAL_OK, the caller releases `*reply`, unless it passed NULL. */
enum journal_result etcd_call(struct etcd_client *client, struct etcd_call call, json_t **reply);

/* Reads a Prometheus metric of the member that answered last. Leaves `why` alone. */
bool etcd_read_metric(struct etcd_client *client, const char *name, double *value);

/* Sets `why` and returns `result`. */
enum journal_result etcd_fail(struct etcd_client *client, enum journal_result result,
                              const char *format, ...) PRINTF_LIKE(3, 4);
enum journal_result etcd_fail_no_memory(struct etcd_client *client);

/* etcd writes 64-bit numbers as strings, and leaves out those that are 0. */
uint64_t number_at(const json_t *object, const char *name);

/* The cluster's revision when it made this reply. */
uint64_t revision_of(const json_t *reply);
