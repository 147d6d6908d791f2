/* What launchers have last told of their workers. */
#pragma once

#include "server/core/members/generation.h"

enum {
    SAMPLE_INTERVAL_MS = 10000
};

bool samples_check(const struct generation *generation, const struct claim *claim,
                   const Wire__NodeSample *node, struct text *why);

/* Replaces the claim's sample with one that was checked. False, with `why`, if there is no room. */
bool samples_keep(struct generation *generation, struct claim *claim, const Wire__NodeSample *node,
                  struct text *why);
void sample_free(struct sample *sample); /* Accepts NULL. */

/* Of the process that holds `rank`. An empty one if there is none. */
const Wire__WorkerSample *sample_of(const struct generation *generation, uint32_t rank);

/* Since when that process has been in its state. */
uint64_t sample_since_ms(const struct generation *generation, uint32_t rank);

/* False if it has lately been sampled on request, during the wait that it holds up. */
bool sample_is_due(const struct generation *generation, uint32_t rank, uint64_t wait_began_ms);

/* Its stack, unless it has run on since. `wait_began_ms` is UINT64_MAX if nobody waits for it. */
ProtobufCBinaryData sample_stack(const struct generation *generation, uint32_t rank,
                                 uint64_t wait_began_ms);

/* Adds such as ", which is at train.py:88 in load_batch" for the first of `ranks`, if known. */
void sample_add_whereabouts(const struct generation *generation, const struct ranks *ranks,
                            uint64_t wait_began_ms, struct text *text);

/* 0 if it is unknown or the process has exited. */
uint32_t sample_pid(const struct generation *generation, uint32_t rank);

/* Says in a sentence which ranks' hooks cannot tell of their collectives, if any. */
void samples_add_unavailable(const struct generation *generation, struct text *text);
