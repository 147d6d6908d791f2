/* The thread that makes every call to the journal, and its handoff to the event loop. */
#include "server/journal/thread.h"

#include <assert.h>
#include <errno.h>
#include <event2/event_struct.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"

enum {
    LOAD_INTERVAL_MS = 50,
    MAINTENANCE_INTERVAL_MS = 250,
    /*
     * A full journal stays full at least this long. The write that did not fit is about to be
     * resent, and must be refused even if smaller ones would fit, or it would be retried for ever.
     */
    SHORTEST_FULL_MS = 2000,
};

enum journal_phase {
    UNLOADED,
    LOADED,
    REFUSED,
    PHASES
};

struct journal_thread {
    journal_event_handler *handler;
    void *owner;
    struct event wakeup;
    pthread_t handle;

    /* The mutex guards these. The journal's thread waits until the loop has taken each event. */
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool has_changes, has_event, stopping;
    struct batch changes;
    struct journal_event event;

    /* Only the journal's thread uses the rest. */
    struct journal *journal;
    int wakeup_fd;
    enum journal_phase phase;
    uint64_t load_due_ms, maintenance_due_ms;
    bool full;
    struct text why_full;
    uint64_t full_until_ms;
};

static void set_phase(struct journal_thread *thread, enum journal_phase phase)
{
    static const bool ALLOWED[PHASES][PHASES] = {
        [UNLOADED] = {[UNLOADED] = true, [LOADED] = true, [REFUSED] = true},
        [LOADED] = {[UNLOADED] = true, [REFUSED] = true},
    };
    assert(ALLOWED[thread->phase][phase]);
    thread->phase = phase;
}

static void fail(struct journal_thread *thread, enum journal_event_kind kind,
                 struct journal_event *event)
{
    const struct journal *journal = thread->journal;
    event->kind = kind;
    event->why = journal->why;
    if (event->result == JOURNAL_STANDBY) {
        memcpy(event->leader, journal->leader, sizeof event->leader);
        event->failing_over = journal->failing_over;
        thread->full = false;
    } else if (event->result == JOURNAL_FULL) {
        thread->full = true;
        thread->why_full = journal->why;
    }
    set_phase(thread, event->result == JOURNAL_REFUSED ? REFUSED : UNLOADED);
}

static void load(struct journal_thread *thread, struct journal_event *event)
{
    thread->load_due_ms = clock_now_ms() + LOAD_INTERVAL_MS;
    event->result = thread->journal->type->load(thread->journal, &event->records);
    if (event->result != JOURNAL_OK) {
        fail(thread, JOURNAL_EVENT_NOT_LOADED, event);
        return;
    }
    event->kind = JOURNAL_EVENT_LOADED;
    set_phase(thread, LOADED);
    thread->maintenance_due_ms = clock_now_ms() + MAINTENANCE_INTERVAL_MS;
    if (thread->full) {
        event->result = JOURNAL_FULL;
        event->why = thread->why_full;
        thread->full_until_ms = clock_now_ms() + SHORTEST_FULL_MS;
    }
}

static void commit(struct journal_thread *thread, const struct batch *changes,
                   struct journal_event *event)
{
    struct journal *journal = thread->journal;
    assert(thread->phase == LOADED); /* Taking a LOST event drops the batch that was waiting. */
    if (changes->incomplete) {
        text_fail(&journal->why, "the store is out of memory");
        event->result = JOURNAL_UNSURE;
    } else if (thread->full && changes->size > 0 && journal->type->purge != NULL) {
        event->result = journal->type->purge(journal, changes);
    } else {
        event->result = journal->type->commit(journal, changes);
    }
    event->kind = JOURNAL_EVENT_COMMITTED;
    if (event->result != JOURNAL_OK) {
        fail(thread, JOURNAL_EVENT_LOST, event);
    }
}

/* Returns whether there is an event to report. */
static bool maintain(struct journal_thread *thread, struct journal_event *event)
{
    event->result = thread->journal->type->maintain(thread->journal);
    thread->maintenance_due_ms = clock_now_ms() + MAINTENANCE_INTERVAL_MS;
    if (event->result == (thread->full ? JOURNAL_FULL : JOURNAL_OK)) {
        return false;
    }
    if (event->result != JOURNAL_OK) {
        fail(thread, JOURNAL_EVENT_LOST, event);
        return true;
    }
    event->kind = JOURNAL_EVENT_HAS_SPACE;
    thread->full = clock_now_ms() < thread->full_until_ms;
    return !thread->full;
}

enum task {
    LOAD,
    COMMIT,
    MAINTAIN,
    STOP
};

/* Waits for the next thing to do. The caller holds the mutex. */
static enum task await_task(struct journal_thread *thread)
{
    while (!thread->stopping) {
        if (thread->has_event || thread->phase == REFUSED) {
            pthread_cond_wait(&thread->changed, &thread->mutex);
            continue;
        }
        uint64_t due_ms =
            thread->phase == LOADED ? thread->maintenance_due_ms : thread->load_due_ms;
        if (clock_now_ms() >= due_ms) {
            return thread->phase == LOADED ? MAINTAIN : LOAD;
        }
        if (thread->has_changes) {
            return COMMIT;
        }
        condition_wait_until(&thread->changed, &thread->mutex, due_ms);
    }
    return STOP;
}

static void *run(void *argument)
{
    struct journal_thread *thread = argument;
    pthread_mutex_lock(&thread->mutex);
    for (enum task task = await_task(thread); task != STOP; task = await_task(thread)) {
        pthread_mutex_unlock(&thread->mutex);
        struct journal_event event = {0};
        bool has_event = true;
        uint64_t began_us = clock_now_us();
        if (task == LOAD) {
            load(thread, &event);
        } else if (task == COMMIT) {
            commit(thread, &thread->changes, &event);
        } else {
            has_event = maintain(thread, &event);
        }
        event.took_us = clock_now_us() - began_us;
        pthread_mutex_lock(&thread->mutex);
        if (has_event) {
            thread->event = event;
            thread->has_event = true;
            pthread_cond_broadcast(&thread->changed);
            eventfd_write(thread->wakeup_fd, 1);
        }
    }
    pthread_mutex_unlock(&thread->mutex);
    return NULL;
}

void journal_thread_wait(struct journal_thread *thread)
{
    pthread_mutex_lock(&thread->mutex);
    while (!thread->has_event) {
        pthread_cond_wait(&thread->changed, &thread->mutex);
    }
    eventfd_t count = 0;
    eventfd_read(thread->wakeup_fd, &count);
    struct journal_event event = thread->event;
    thread->event.records = (struct batch){0};
    thread->has_event = false;
    if (event.kind == JOURNAL_EVENT_COMMITTED || event.kind == JOURNAL_EVENT_LOST) {
        batch_free(&thread->changes);
        thread->has_changes = false;
    }
    pthread_cond_broadcast(&thread->changed);
    pthread_mutex_unlock(&thread->mutex);
    thread->handler(thread->owner, &event);
    batch_free(&event.records);
}

static void on_wakeup(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    journal_thread_wait(argument);
}

void journal_thread_commit(struct journal_thread *thread, struct batch *changes)
{
    pthread_mutex_lock(&thread->mutex);
    assert(!thread->has_changes);
    thread->changes = *changes;
    thread->has_changes = true;
    pthread_cond_broadcast(&thread->changed);
    pthread_mutex_unlock(&thread->mutex);
    *changes = (struct batch){0};
}

uint64_t journal_thread_capacity(const struct journal_thread *thread)
{
    return thread->journal->capacity;
}

void journal_thread_note_silence(struct journal_thread *thread, uint64_t silent_ms)
{
    atomic_store_explicit(&thread->journal->silent_ms, silent_ms, memory_order_relaxed);
}

struct journal_thread *journal_thread_new(struct event_base *base, struct journal *journal,
                                          journal_event_handler *handler, void *owner)
{
    int error = ENOMEM;
    journal->silent_ms = UINT64_MAX;
    struct journal_thread *thread = malloc(sizeof *thread);
    if (thread == NULL) {
        goto close_journal;
    }
    *thread = (struct journal_thread){.handler = handler,
                                      .owner = owner,
                                      .mutex = PTHREAD_MUTEX_INITIALIZER,
                                      .journal = journal,
                                      .wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    if (thread->wakeup_fd < 0) {
        error = errno;
        goto free_thread;
    }
    condition_init(&thread->changed);
    event_assign(&thread->wakeup, base, thread->wakeup_fd, EV_READ | EV_PERSIST, on_wakeup, thread);
    if (event_add(&thread->wakeup, NULL) == 0) {
        error = thread_start(&thread->handle, "journal", run, thread);
    }
    if (error == 0) {
        return thread;
    }
    event_del(&thread->wakeup);
    close(thread->wakeup_fd);
free_thread:
    free(thread);
close_journal:
    journal->type->close(journal);
    errno = error;
    return NULL;
}

void journal_thread_free(struct journal_thread *thread)
{
    if (thread == NULL) {
        return;
    }
    struct journal *journal = thread->journal;
    pthread_mutex_lock(&thread->mutex);
    thread->stopping = true;
    pthread_cond_broadcast(&thread->changed);
    pthread_mutex_unlock(&thread->mutex);
    if (journal->type->interrupt != NULL) {
        journal->type->interrupt(journal);
    }
    pthread_join(thread->handle, NULL);
    journal->type->close(journal);
    event_del(&thread->wakeup);
    close(thread->wakeup_fd);
    batch_free(&thread->changes);
    batch_free(&thread->event.records);
    free(thread);
}
