/*
 * Decides a generation's verdict, and tells its members. The store decides, so that every launcher
 * acts on the same root cause and the same count of restarts.
 */
#pragma once

#include "server/core/members/generation.h"

/* Returns whether the generation runs or restarts, as opposed to having a final verdict. */
bool verdict_is_open(const struct generation *generation);
bool verdict_allows_growth(const struct generation *generation);

void verdict_on_loss(struct generation *generation, const struct ranks *ranks,
                     const Wire__Leave *leave);

/*
 * Makes a coming preemption the root cause. The participant's workers are being stopped, so the
 * next loss, on whichever node, follows from that.
 */
void verdict_on_preemption(struct generation *generation, const struct participant *participant,
                           const Wire__Leave *leave);
void verdict_on_growth(struct generation *generation, const struct participant *newcomer,
                       uint32_t newcomers);
void verdict_on_abort(struct generation *generation, int32_t rank, const char *message);
void verdict_on_fence(struct generation *generation, const char *cause);

/* Fails the job, which has waited for a node or for a restart as long as it may. */
void verdict_on_timeout(struct generation *generation, const char *cause,
                        const struct ranks *ranks);

/* Gives the final verdict, because every node that is still present has finished its work. */
void verdict_on_finish(struct generation *generation);

/* Encodes the current notice, with `error` unless that is NULL. Returns NULL if out of memory. */
struct outcome *verdict_notice(const struct generation *generation, Wire__Error *error);

/*
 * These send the notice to every member and spare, the first now and the second with the next
 * sweep.
 */
void verdict_announce(struct generation *generation);
void verdict_schedule_notice(struct generation *generation);

void root_cause_free(struct root_cause *cause);
