/*
 * The interface of a journal, which keeps the core's records across restarts. Every call blocks,
 * and all but interrupt() come from the journal's own thread.
 */
#pragma once

#include "base/text.h"
#include "server/core/batch.h"

enum {
    JOURNAL_LEADER_SIZE = 512
};

enum journal_result {
    JOURNAL_OK,
    JOURNAL_FULL,    /* There is no room, and nothing was written. */
    JOURNAL_UNSURE,  /* It cannot be reached, or a commit may have failed: load again. */
    JOURNAL_STANDBY, /* Another store leads: load again, to wait for the turn. */
    JOURNAL_REFUSED, /* Trying again is no use: it is damaged, newer, in use or forbidden. */
};

/* An implementation's own state is a struct that starts with this. */
struct journal {
    const struct journal_type *type;
    struct text why; /* Cause and remedy of the last result other than JOURNAL_OK. */
    char leader[JOURNAL_LEADER_SIZE]; /* With JOURNAL_STANDBY: the address that it advertises, if
                                         known. */
    bool failing_over; /* With JOURNAL_STANDBY: that leader is dying, or this store is the next. */

    /* The event loop uses these two as well. */
    _Atomic uint64_t capacity;  /* About how many bytes of records fit in all, or 0 if unknown. */
    _Atomic uint64_t silent_ms; /* Time since the store heard a client, without its own stalls. */
};

struct journal_type {
    /* Other stores may take over, so even a read must wait for a commit, which may be empty. */
    bool shared;

    /*
     * Becomes the only writer, then reads every record, as puts in the order of their keys.
     * Gives up within seconds; the caller paces further tries.
     */
    enum journal_result (*load)(struct journal *journal, struct batch *records);

    /* With JOURNAL_OK the changes are durable, and this store was the only writer throughout. */
    enum journal_result (*commit)(struct journal *journal, const struct batch *changes);

    /*
     * Optional. Replaces commit() while the journal is full, when a batch can only be an operator's
     * removal of a job. It uses the last reserves of space. If it fails, it may have deleted a
     * part.
     */
    enum journal_result (*purge)(struct journal *journal, const struct batch *changes);

    /*
     * Does housekeeping, a few times a second after a load. Returns JOURNAL_FULL while that is so.
     */
    enum journal_result (*maintain)(struct journal *journal);

    /* Optional. From any thread: makes a call that is only waiting return soon. */
    void (*interrupt)(struct journal *journal);

    /* Lets another store take over at once, and frees the journal. */
    void (*close)(struct journal *journal);
};
