/* What launchers have last told of their workers. */
#pragma once

#include "server/core/members/generation.h"

/* Replaces the claim's sample. False, with `why`, if it is malformed or there is no room. */
bool samples_keep(struct generation *generation, struct claim *claim, const Wire__NodeSample *node,
                  struct text *why);
void sample_free(struct sample *sample); /* Accepts NULL. */

/* Of the process that holds `rank`. An empty one if there is none. */
const Wire__WorkerSample *sample_of(const struct generation *generation, uint32_t rank);

/* Since when that process has been in its state. */
uint64_t sample_since_ms(const struct generation *generation, uint32_t rank);

/* Its stack, unless it has run on since. */
ProtobufCBinaryData sample_stack(const struct generation *generation, uint32_t rank);

/* Adds such as ", which is at train.py:88 in load_batch" for the first of `ranks`, if known. */
void sample_add_whereabouts(const struct generation *generation, const struct ranks *ranks,
                            struct text *text);

/* Adds the PIDs of the claim's workers. */
void samples_add_pids(const struct claim *claim, uint32_t *pids, size_t *count);

/* Says in a sentence which ranks' hooks cannot tell of their collectives, if any. */
void samples_add_unavailable(const struct generation *generation, struct text *text);
