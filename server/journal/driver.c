#include "server/journal/driver.h"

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
    TEND_INTERVAL_MS = 250,
    /*
     * The write that did not fit is about to be resent. It must be refused, even if smaller ones
     * would fit, or it would be tried for ever.
     */
    SHORTEST_FULL_MS = 2000,
};

struct driver {
    driver_handler *handler;
    void *owner;
    struct event doorbell;
    pthread_t thread;

    /* Both threads use these. The journal's stands still while there is news to be taken. */
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool has_changes, has_news, stopping;
    struct batch changes;
    struct driver_news news;

    /* The rest is the journal thread's own. */
    struct journal *journal;
    int doorbell_fd;
    enum {
        UNLOADED,
        LOADED,
        REFUSED
    } phase;
    uint64_t load_due_ms, tend_due_ms;
    bool full;
    struct text why_full;
    uint64_t full_until_ms;
};

static void fail(struct driver *driver, enum driver_event event, struct driver_news *news)
{
    const struct journal *journal = driver->journal;
    news->event = event;
    news->why = journal->why;
    if (news->result == JOURNAL_STANDBY) {
        memcpy(news->leader, journal->leader, sizeof news->leader);
        news->failing_over = journal->failing_over;
        driver->full = false;
    } else if (news->result == JOURNAL_FULL) {
        driver->full = true;
        driver->why_full = journal->why;
    }
    driver->phase = news->result == JOURNAL_REFUSED ? REFUSED : UNLOADED;
}

static void load(struct driver *driver, struct driver_news *news)
{
    driver->load_due_ms = clock_now_ms() + LOAD_INTERVAL_MS;
    news->result = driver->journal->type->load(driver->journal, &news->records);
    if (news->result != JOURNAL_OK) {
        fail(driver, DRIVER_NOT_LOADED, news);
        return;
    }
    news->event = DRIVER_LOADED;
    driver->phase = LOADED;
    driver->tend_due_ms = clock_now_ms() + TEND_INTERVAL_MS;
    if (driver->full) {
        news->result = JOURNAL_FULL;
        news->why = driver->why_full;
        driver->full_until_ms = clock_now_ms() + SHORTEST_FULL_MS;
    }
}

static void commit(struct driver *driver, const struct batch *changes, struct driver_news *news)
{
    struct journal *journal = driver->journal;
    if (changes->incomplete) {
        text_fail(&journal->why, "the store is out of memory");
        news->result = JOURNAL_UNSURE;
    } else if (driver->full && changes->size > 0 && journal->type->purge != NULL) {
        news->result = journal->type->purge(journal, changes);
    } else {
        news->result = journal->type->commit(journal, changes);
    }
    news->event = DRIVER_COMMITTED;
    if (news->result != JOURNAL_OK) {
        fail(driver, DRIVER_LOST, news);
    }
}

/* Returns whether there is news. */
static bool tend(struct driver *driver, struct driver_news *news)
{
    news->result = driver->journal->type->tend(driver->journal);
    driver->tend_due_ms = clock_now_ms() + TEND_INTERVAL_MS;
    if (news->result == (driver->full ? JOURNAL_FULL : JOURNAL_OK)) {
        return false;
    }
    if (news->result != JOURNAL_OK) {
        fail(driver, DRIVER_LOST, news);
        return true;
    }
    news->event = DRIVER_ROOM;
    driver->full = clock_now_ms() < driver->full_until_ms;
    return !driver->full;
}

enum task {
    LOAD,
    COMMIT,
    TEND,
    STOP
};

/* With the mutex held. */
static enum task await_task(struct driver *driver)
{
    while (!driver->stopping) {
        if (driver->has_news || driver->phase == REFUSED) {
            pthread_cond_wait(&driver->changed, &driver->mutex);
            continue;
        }
        uint64_t due_ms = driver->phase == LOADED ? driver->tend_due_ms : driver->load_due_ms;
        if (clock_now_ms() >= due_ms) {
            return driver->phase == LOADED ? TEND : LOAD;
        }
        if (driver->has_changes) {
            return COMMIT;
        }
        condition_wait_until(&driver->changed, &driver->mutex, due_ms);
    }
    return STOP;
}

static void *run(void *argument)
{
    struct driver *driver = argument;
    pthread_mutex_lock(&driver->mutex);
    for (enum task task = await_task(driver); task != STOP; task = await_task(driver)) {
        pthread_mutex_unlock(&driver->mutex);
        struct driver_news news = {0};
        bool has_news = true;
        uint64_t began_us = clock_now_us();
        if (task == LOAD) {
            load(driver, &news);
        } else if (task == COMMIT) {
            commit(driver, &driver->changes, &news);
        } else {
            has_news = tend(driver, &news);
        }
        news.took_us = clock_now_us() - began_us;
        pthread_mutex_lock(&driver->mutex);
        if (has_news) {
            driver->news = news;
            driver->has_news = true;
            pthread_cond_broadcast(&driver->changed);
            eventfd_write(driver->doorbell_fd, 1);
        }
    }
    pthread_mutex_unlock(&driver->mutex);
    return NULL;
}

void driver_wait(struct driver *driver)
{
    pthread_mutex_lock(&driver->mutex);
    while (!driver->has_news) {
        pthread_cond_wait(&driver->changed, &driver->mutex);
    }
    eventfd_t rings = 0;
    eventfd_read(driver->doorbell_fd, &rings);
    struct driver_news news = driver->news;
    driver->news.records = (struct batch){0};
    driver->has_news = false;
    if (news.event == DRIVER_COMMITTED || news.event == DRIVER_LOST) {
        batch_free(&driver->changes);
        driver->has_changes = false;
    }
    pthread_cond_broadcast(&driver->changed);
    pthread_mutex_unlock(&driver->mutex);
    driver->handler(driver->owner, &news);
    batch_free(&news.records);
}

static void on_doorbell(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    driver_wait(argument);
}

void driver_commit(struct driver *driver, struct batch *changes)
{
    pthread_mutex_lock(&driver->mutex);
    assert(!driver->has_changes);
    driver->changes = *changes;
    driver->has_changes = true;
    pthread_cond_broadcast(&driver->changed);
    pthread_mutex_unlock(&driver->mutex);
    *changes = (struct batch){0};
}

uint64_t driver_capacity(const struct driver *driver)
{
    return driver->journal->capacity;
}

void driver_note_silence(struct driver *driver, uint64_t silent_ms)
{
    atomic_store_explicit(&driver->journal->silent_ms, silent_ms, memory_order_relaxed);
}

struct driver *driver_new(struct event_base *base, struct journal *journal, driver_handler *handler,
                          void *owner)
{
    int error = ENOMEM;
    journal->silent_ms = UINT64_MAX;
    struct driver *driver = malloc(sizeof *driver);
    if (driver == NULL) {
        goto close_journal;
    }
    *driver = (struct driver){.handler = handler,
                              .owner = owner,
                              .mutex = PTHREAD_MUTEX_INITIALIZER,
                              .journal = journal,
                              .doorbell_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    if (driver->doorbell_fd < 0) {
        error = errno;
        goto free_driver;
    }
    condition_init(&driver->changed);
    event_assign(&driver->doorbell, base, driver->doorbell_fd, EV_READ | EV_PERSIST, on_doorbell,
                 driver);
    if (event_add(&driver->doorbell, NULL) == 0) {
        error = thread_start(&driver->thread, "journal", run, driver);
    }
    if (error == 0) {
        return driver;
    }
    event_del(&driver->doorbell);
    close(driver->doorbell_fd);
free_driver:
    free(driver);
close_journal:
    journal->type->close(journal);
    errno = error;
    return NULL;
}

void driver_free(struct driver *driver)
{
    if (driver == NULL) {
        return;
    }
    struct journal *journal = driver->journal;
    pthread_mutex_lock(&driver->mutex);
    driver->stopping = true;
    pthread_cond_broadcast(&driver->changed);
    pthread_mutex_unlock(&driver->mutex);
    if (journal->type->interrupt != NULL) {
        journal->type->interrupt(journal);
    }
    pthread_join(driver->thread, NULL);
    journal->type->close(journal);
    event_del(&driver->doorbell);
    close(driver->doorbell_fd);
    batch_free(&driver->changes);
    batch_free(&driver->news.records);
    free(driver);
}
