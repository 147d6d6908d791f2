/* Keeps each launcher's latest sample of its workers. */
#pragma once

#include "server/core/members/generation.h"

enum {
    SAMPLE_INTERVAL_MS = 10000
};

bool samples_check(const struct generation *generation, const struct participant *participant,
                   const Wire__NodeSample *node, struct text *why);

/*
 * Replaces the participant's sample with one that was checked. False, with `why`, if there is no
 * room.
 */
bool samples_keep(struct generation *generation, struct participant *participant,
                  const Wire__NodeSample *node, struct text *why);
void sample_free(struct kept_sample *sample); /* Accepts NULL. */

/* Returns the sample of the process that holds `rank`, or an empty one. */
const Wire__WorkerSample *sample_of(const struct generation *generation, uint32_t rank);

/* Returns when that process entered its current state. */
uint64_t sample_since_ms(const struct generation *generation, uint32_t rank);

/*
 * Returns false if the process was recently sampled on request, during the wait that it holds up.
 */
bool sample_is_due(const struct generation *generation, uint32_t rank, uint64_t wait_began_ms);

/*
 * Returns the process's stack, or nothing if that is stale. `wait_began_ms` is UINT64_MAX if nobody
 * waits for it.
 */
ProtobufCBinaryData sample_stack(const struct generation *generation, uint32_t rank,
                                 uint64_t wait_began_ms);

/*
 * Adds a clause such as ", which is at train.py:88 in load_batch" for the first of `ranks`, if
 * known.
 */
void sample_add_location(const struct generation *generation, const struct ranks *ranks,
                         uint64_t wait_began_ms, struct text *text);

/* Returns the process's pid, or 0 if that is unknown or the process has exited. */
uint32_t sample_pid(const struct generation *generation, uint32_t rank);

/*
 * Adds a sentence that names the ranks whose collectives cannot be observed, if any, and says why.
 */
void samples_add_unavailable(const struct generation *generation, struct text *text);
