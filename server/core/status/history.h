/*
 * A job's latest events, for operators. They are not journaled, and an event is dropped if memory
 * runs out.
 *
 * Events come in floods, so only the first few of a kind get a message, and the rest are counted.
 */
#pragma once

#include "server/core/members/participant.h"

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
    /* Each of these resets the limits on floods. */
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
    uint64_t forgotten; /* The number of the latest event that was dropped to make room. */
    struct flood {
        uint64_t since_ms;
        uint32_t told;
        /* Events that were only counted, and await a summary. */
        uint64_t untold, first_untold_ms, last_untold_ms;
    } floods[EVENT_FORMED];

    uint64_t collectives_completed, collectives_failed, ranks_lost;
};

void history_init(struct history *history);

/* Frees the events, and leaves the history ready for use. */
void history_clear(struct history *history);

/* Adds an event. `host` may be NULL. */
void history_note(struct job *job, enum event_kind kind, const char *host, const char *format, ...)
    PRINTF_LIKE(4, 5);

/* Adds an event, and writes it to the store's log too. */
void history_report(struct job *job, enum event_kind kind, bool bad_news, const char *host,
                    const char *message);

/*
 * Adds an event that says "ranks 8-15 (node1) " and `what`. If `ranks` is NULL, it names all the
 * participant's ranks.
 */
void history_note_ranks(struct job *job, enum event_kind kind,
                        const struct participant *participant, const struct ranks *ranks,
                        const char *what);

void history_note_join(struct job *job, const struct participant *participant);

/* Adds an event for a failure, unless that is NULL or only follows from another event. */
void history_note_failure(struct job *job, const struct outcome *failure);

void history_query(struct call *call, const Wire__Request *request);
