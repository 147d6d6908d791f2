/*
 * Runs a journal on a thread of its own: loads it, commits what it is given, tends it, and after
 * any failure loads it again. Its owner hears of each step on the event loop.
 */
#pragma once

#include <event2/event.h>

#include "server/journal/journal.h"

struct journal_thread;

struct journal_event {
    enum journal_event_kind {
        JOURNAL_EVENT_LOADED, /* Here are the `records`. With JOURNAL_FULL, nothing can be added. */
        JOURNAL_EVENT_NOT_LOADED, /* Tries go on, unless the result is JOURNAL_REFUSED. */
        JOURNAL_EVENT_COMMITTED,
        JOURNAL_EVENT_LOST, /* What was loaded no longer counts, nor does a batch that was on its
                               way. */
        JOURNAL_EVENT_HAS_SPACE, /* The journal is no longer full. */
    } kind;
    enum journal_result result;
    struct text why;
    char leader[JOURNAL_LEADER_SIZE];
    bool failing_over;
    struct batch records;
    uint64_t took_us;
};

/* `event` lasts for the call. */
typedef void journal_event_handler(void *owner, const struct journal_event *event);

/* Takes ownership of `journal`, even on failure, and starts to load it. NULL with errno set. */
struct journal_thread *journal_thread_new(struct event_base *base, struct journal *journal,
                                          journal_event_handler *handler, void *owner);

/* Closes the journal, once the call that it is in has returned. Accepts NULL. */
void journal_thread_free(struct journal_thread *thread);

/*
 * Takes `changes`, and leaves it empty. One batch at a time, between JOURNAL_EVENT_LOADED and
 * JOURNAL_EVENT_LOST. An incomplete batch counts as a failed commit.
 */
void journal_thread_commit(struct journal_thread *thread, struct batch *changes);

/* See `struct journal`. */
uint64_t journal_thread_capacity(const struct journal_thread *thread);
void journal_thread_note_silence(struct journal_thread *thread, uint64_t silent_ms);

/* For when the loop has ended: blocks until there is news, and runs the handler. */
void journal_thread_wait(struct journal_thread *thread);
