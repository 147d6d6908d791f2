/*
 * Where a restart's time goes, from the failure to the first completed collective. Every moment is
 * read from the store's own clock. None of it is journaled.
 */
#pragma once

#include "server/core/members/claim.h"
#include "server/core/timer.h"

struct generation;

enum recovery_phase {
    RECOVERY_DETECTING,
    RECOVERY_STOPPING,
    RECOVERY_FORMING,
    RECOVERY_IMPORTING,
    RECOVERY_CONNECTING,
    RECOVERY_PHASES
};

struct timeline {
    uint64_t failed_ms;
    struct milestone {
        bool is_reached;
        uint64_t at_ms;
        char *host;          /* That was last. May be NULL. */
    } ends[RECOVERY_PHASES]; /* Each phase begins where the one before ends. */
};

struct recovery {
    struct timeline start;  /* Of the restart that led to this generation. */
    struct timeline ending; /* The first phases of the next one. */
    struct timer patience;  /* For programs whose collectives cannot be seen. */
    bool is_told;           /* Notices have the line. */
};

/* The generation has its root cause, which came about `age_ms` ago. `culprit` may be NULL. */
void recovery_on_cause(struct generation *generation, const struct claim *culprit, uint64_t age_ms);

/* Its last launcher has left it. */
void recovery_on_stopped(struct generation *generation, const struct claim *last);

/* After pace_on_forming(), and before the job's last generation is freed. */
void recovery_on_forming(struct generation *generation);

/* `last` is the last to arrive, or NULL. */
void recovery_on_collective(struct generation *generation, const struct claim *last);

/* For Notice.recovery. */
struct phrase phrase_recovery(const struct generation *generation);

void recovery_describe(struct arena *arena, const struct generation *generation,
                       Wire__JobStatus *status);

void recovery_free(struct generation *generation);
