/*
 * Decides when to give up on launchers that have fallen silent. A silent node may be alive, and
 * ending a job cannot be undone, so a node whose lease has run out is only overdue at first. It is
 * given up when that is safe and lets the job go on.
 */
#pragma once

#include "proto/message.h"
#include "server/core/timer.h"

struct job;
struct participant;
struct session;

/* Only `known_spares` is stored: after a restart of the store, leases and deadlines start over. */
struct liveness {
    uint64_t heard_ms;   /* When any launcher or spare of the run was last heard. */
    uint64_t resumed_ms; /* When the latest outage ended. Silent nodes get a lease from then. */
    uint32_t awaited;    /* The number of overdue nodes in the latest report. */
    bool paused;         /* Nobody is heard. */
    bool was_lenient;    /* A return has put off giving up the overdue nodes. */
    char *report;        /* For Notice.awaited, or NULL. */
    struct timer review;

    /* The Identity.process of the spares that the most recently heard member knows as witnesses. */
    uint64_t known_spares[MOST_SPARE_WITNESSES];
};

void liveness_init(struct liveness *liveness, uint64_t now_ms);
void liveness_free(struct job *job);

/* Returns whether the session stays, as overdue, although its lease has run out. */
bool liveness_extends_lease(struct session *session);

/*
 * Returns whether the member is silent, and no outage of the store explains that. With `overdue`,
 * its lease must have run out too.
 */
bool liveness_misses(const struct participant *participant, bool overdue);

/* Call it before the session's `heard_ms` moves. */
void liveness_on_heard(struct session *session);

/* Notes that a launcher or spare of the running generation is back in touch. */
void liveness_on_return(struct session *session);

/*
 * Reviews the overdue nodes when the timers next fire, because the verdict or the wait list has
 * changed.
 */
void liveness_schedule_review(struct job *job);
