/*
 * Times a restart, from the failure to the first completed collective. Every moment is read from
 * the store's own clock. None of this is journaled.
 */
#pragma once

#include "server/core/members/participant.h"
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
        char *host;          /* The host that finished the phase last. May be NULL. */
    } ends[RECOVERY_PHASES]; /* Each phase begins where the one before ends. */
};

struct recovery {
    struct timeline start; /* The restart that led to this generation. */
    struct timeline next;  /* The first phases of the restart that ends it. */
    /* Stops waiting for a first collective, which some programs never show. */
    struct timer patience;
    bool is_told; /* Notices now include the summary. */
};

/*
 * Notes that the generation has a root cause, which happened `age_ms` ago. `culprit` may be NULL.
 */
void recovery_on_cause(struct generation *generation, const struct participant *culprit,
                       uint64_t age_ms);

/* Notes that the generation's last launcher has left it. */
void recovery_on_stopped(struct generation *generation, const struct participant *last);

/*
 * Takes over the timeline. Call it after timings_on_forming(), and before the last generation is
 * freed.
 */
void recovery_on_forming(struct generation *generation);

/* Notes that a collective has completed. `last` is the last to arrive, or NULL. */
void recovery_on_collective(struct generation *generation, const struct participant *last);

/* Returns the summary for Notice.recovery. */
struct phrase phrase_recovery(const struct generation *generation);

void recovery_describe(struct arena *arena, const struct generation *generation,
                       Wire__JobStatus *status);

void recovery_free(struct generation *generation);
