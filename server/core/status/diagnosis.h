/*
 * Builds the sentences that name culprits, for errors and for status alike. All stay short at any
 * scale, and take time in proportion to the group they concern.
 */
#pragma once

#include "server/core/groups/channel.h"
#include "server/core/keys/key_wait.h"

struct phrase phrase_member(const struct generation *generation, uint32_t rank);
struct phrase phrase_instance(const struct instance *instance);

#define MEMBER(generation, rank) (phrase_member(generation, rank).chars) /* rank 3 (node7) */
#define INSTANCE(instance) (phrase_instance(instance).chars) /* barrier "step" on group "tp[1]" */

/* Adds "ranks 24-31 (all of node7, silent for 40 s)". */
void diagnose_ranks(const struct generation *generation, const struct ranks *ranks,
                    struct text *text);

/* Adds the same, and what those ranks are waiting in instead. */
void diagnose_missing(struct generation *generation, const struct ranks *missing,
                      struct text *text);

/* Collects, ascending, the world ranks that have joined the instance, or those that it awaits. */
void diagnose_attendance(const struct instance *instance, bool joined, struct ranks *ranks);

/* Adds what a waiter lacks and who could provide it. Returns those ranks. */
const struct ranks *diagnose_waiter(const struct waiter *waiter, struct text *text);

/* Each returns the error that explains why a wait failed. */
struct outcome *diagnose_timeout(const struct instance *instance);
struct outcome *diagnose_loss(const struct instance *instance);
struct outcome *diagnose_key_timeout(const struct waiter *waiter);

/*
 * Returns the error for one rank's own fault. `rank` is numbered within the instance's group, and
 * `reason` may be a client's text.
 */
struct outcome *diagnose_fault(const struct instance *instance, uint32_t rank, const char *reason);

/* Returns the error for two world ranks that disagree. Each side says what its rank did. */
struct outcome *diagnose_mismatch(const struct instance *instance, uint32_t rank, const char *side,
                                  uint32_t other_rank, const char *other_side);
