/*
 * A job's latest events, for operators. They are not journaled, and without memory one is lost.
 *
 * Events come in floods, so only the first few of a kind are put into words, and the rest counted.
 */
#pragma once

#include "server/core/members/claim.h"

struct job;

enum event_kind {
    /* These can flood. */
    EVENT_JOINED,
    EVENT_DISCONNECTED,
    EVENT_RECONNECTED,
    EVENT_STOPPED,
    EVENT_RESUMED,
    EVENT_LOST,
    EVENT_TIMEOUT,
    EVENT_ERROR,
    /* These begin a new chapter, in which the others are told afresh. */
    EVENT_FORMED,
    EVENT_RESTART,
    EVENT_FAILED,
    EVENT_SUCCEEDED,
    EVENT_FENCED,
    EVENT_EVICTED,
    EVENT_HELD,
    EVENT_RELEASED,
    EVENT_SET_ASIDE,
    EVENT_CLEARED,
    EVENT_RECOVERED,
};

struct history {
    struct list events; /* Oldest first. */
    uint32_t count;
    uint64_t forgotten; /* The number of the latest event that made room. */
    struct flood {
        uint64_t since_ms;
        uint32_t told;
        uint64_t untold, first_untold_ms, last_untold_ms; /* Yet to be summed up in one event. */
    } floods[EVENT_FORMED];

    uint64_t collectives_completed, collectives_failed, ranks_lost;
};

void history_init(struct history *history);

/* Leaves it empty. */
void history_clear(struct history *history);

/* `host` may be NULL. */
void history_note(struct job *job, enum event_kind kind, const char *host, const char *format, ...)
    PRINTF_LIKE(4, 5);

/* Adds an event, and writes it to the store's log too. */
void history_report(struct job *job, enum event_kind kind, bool bad_news, const char *host,
                    const char *message);

/* Notes "ranks 8-15 (node1) " and `what`. `ranks` may be NULL for all that the claim holds. */
void history_note_ranks(struct job *job, enum event_kind kind, const struct claim *claim,
                        const struct ranks *ranks, const char *what);

void history_note_join(struct job *job, const struct claim *claim);

/* Accepts NULL, and passes over failures that only follow from another event. */
void history_note_failure(struct job *job, const struct outcome *failure);

void history_query(struct call *call, const Wire__Request *request);
