/*
 * Runs a journal on a thread of its own: loads it, commits what it is given, tends it, and after
 * any failure loads it again. Its owner hears of each step on the event loop.
 */
#pragma once

#include <event2/event.h>

#include "server/journal/journal.h"

struct driver;

struct driver_news {
    enum driver_event {
        DRIVER_LOADED,     /* Here are the `records`. With JOURNAL_FULL, nothing can be added. */
        DRIVER_NOT_LOADED, /* Tries go on, unless the result is JOURNAL_REFUSED. */
        DRIVER_COMMITTED,
        DRIVER_LOST, /* What was loaded no longer counts, nor does a batch that was on its way. */
        DRIVER_ROOM, /* The journal is no longer full. */
    } event;
    enum journal_result result;
    struct text why;
    char leader[JOURNAL_LEADER_SIZE];
    bool failing_over;
    struct batch records;
    uint64_t took_us;
};

/* `news` lasts for the call. */
typedef void driver_handler(void *owner, const struct driver_news *news);

/* Takes ownership of `journal`, even on failure, and starts to load it. NULL with errno set. */
struct driver *driver_new(struct event_base *base, struct journal *journal, driver_handler *handler,
                          void *owner);

/* Closes the journal, once the call that it is in has returned. Accepts NULL. */
void driver_free(struct driver *driver);

/*
 * Takes `changes`, and leaves it empty. One batch at a time, between DRIVER_LOADED and DRIVER_LOST.
 * An incomplete batch counts as a failed commit.
 */
void driver_commit(struct driver *driver, struct batch *changes);

/* See `struct journal`. */
uint64_t driver_capacity(const struct driver *driver);
void driver_note_silence(struct driver *driver, uint64_t silent_ms);

/* For when the loop has ended: blocks until there is news, and runs the handler. */
void driver_wait(struct driver *driver);
