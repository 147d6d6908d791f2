/* The sampler sends the store the state of this node's workers, and their stacks on request. */
#pragma once

#include "run/gateway/gateway.h"

struct sampler;

struct sampler_config {
    struct event_base *base;
    struct link *link;
    const struct gateway *gateway;
    uint64_t generation;
    uint32_t first_rank, processes;
    bool is_restart;
    const char *unavailable; /* Why workers get no hook, or empty. */
    /* Runs twice a second with the longest that a worker has waited in a collective, or 0. */
    void (*waited)(void *owner, uint32_t local_rank, uint64_t ms);
    void *owner;
};

/* NULL, with errno set, on failure. */
struct sampler *sampler_new(const struct sampler_config *config);
void sampler_free(struct sampler *sampler); /* Accepts NULL. */

/* Carries on with the same workers in a new generation. */
void sampler_resume(struct sampler *sampler, const struct gateway *gateway, uint64_t generation);

/* Returns the address at which the workers' hooks connect. */
struct phrase sampler_address(const struct sampler *sampler);

void sampler_worker_started(struct sampler *sampler, uint32_t local_rank, pid_t pid);

/* Returns when the script of a worker that has just exited ended, which can be seconds earlier. */
uint64_t sampler_ending_ms(struct sampler *sampler, uint32_t local_rank);

/* What the hook of a worker that has just exited last told. */
struct last_sample {
    struct span traceback; /* Of the exception that ended the script. Valid until the loop turns. */
    bool was_waiting;      /* For other ranks, and for seconds. */
};

struct last_sample sampler_last_sample(struct sampler *sampler, uint32_t local_rank);

enum worker_end {
    WORKER_NOT_ENDED,
    WORKER_FINISHED,
    WORKER_FAILED,
    WORKER_FAILED_BY_PEER
};

void sampler_worker_ended(struct sampler *sampler, uint32_t local_rank, enum worker_end end);

/* The launcher hands on these events of its link. */
void sampler_on_request(struct sampler *sampler, const Wire__SampleRequest *request);
void sampler_on_welcome(struct sampler *sampler);
