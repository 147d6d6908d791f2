/*
 * Runs a journal on a thread of its own. The thread loads it, commits batches, maintains it, and
 * loads it again after any failure. It reports each step to its owner on the event loop.
 */
#pragma once

#include <event2/event.h>

#include "server/journal/journal.h"

struct journal_thread;

struct journal_event {
    enum journal_event_kind {
        JOURNAL_EVENT_LOADED, /* `records` is set. With JOURNAL_FULL, nothing can be added. */
        /* The thread tries again, unless the result is JOURNAL_REFUSED. */
        JOURNAL_EVENT_NOT_LOADED,
        JOURNAL_EVENT_COMMITTED,
        JOURNAL_EVENT_LOST,      /* The loaded state is void, and so is any batch in flight. */
        JOURNAL_EVENT_HAS_SPACE, /* The journal is no longer full. */
    } kind;
    enum journal_result result;
    struct text why;
    char leader[JOURNAL_LEADER_SIZE];
    bool failing_over;
    struct batch records;
    uint64_t took_us;
};

/* `event` is valid only during the call. */
typedef void journal_event_handler(void *owner, const struct journal_event *event);

/* Takes ownership of `journal`, even on failure, and starts to load it. NULL with errno set. */
struct journal_thread *journal_thread_new(struct event_base *base, struct journal *journal,
                                          journal_event_handler *handler, void *owner);

/* Closes the journal, once the call that it is in has returned. Accepts NULL. */
void journal_thread_free(struct journal_thread *thread);

/*
 * Takes over `changes`, and leaves it empty. Commit one batch at a time, and only between a LOADED
 * event and a LOST one. An incomplete batch counts as a failed commit.
 */
void journal_thread_commit(struct journal_thread *thread, struct batch *changes);

/* These read `capacity` and set `silent_ms` of `struct journal`. */
uint64_t journal_thread_capacity(const struct journal_thread *thread);
void journal_thread_note_silence(struct journal_thread *thread, uint64_t silent_ms);

/* Blocks until the next event, and runs the handler. It is for use after the loop has ended. */
void journal_thread_wait(struct journal_thread *thread);
