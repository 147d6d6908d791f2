/*
 * Launchers that have fallen silent. Silence is not death, and ending a job cannot be undone, so a
 * node whose lease has run out is overdue at first. It is given up only when that buys something.
 */
#pragma once

#include "proto/message.h"
#include "server/core/timer.h"

struct job;
struct session;

/* Only `known_spares` is stored: after a restart of the store, leases and deadlines start over. */
struct absence {
    uint64_t heard_ms;   /* When any launcher or spare of the run was last heard. */
    uint64_t resumed_ms; /* When one was heard after none had been. */
    uint32_t awaited;    /* How many overdue nodes the job was last said to wait for. */
    bool paused;         /* Nobody is heard. */
    char *report;        /* For Notice.awaited, or NULL. */
    struct timer review;

    /* The processes of the spares that the member last heard has as its witnesses. */
    uint64_t known_spares[MOST_SPARE_WITNESSES];
};

void absence_init(struct absence *absence);
void absence_free(struct job *job);

/* Whether the session stays, though its lease has run out. */
bool absence_excuses(struct session *session);

void absence_on_heard(struct session *session);

/* The job's verdict or lobby has changed. Its overdue nodes are looked at with the next timers. */
void absence_reconsider(struct job *job);
