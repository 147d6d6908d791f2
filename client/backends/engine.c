#include "backends/engine.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"

enum {
    WAKE_EVERY_MS = 20,
    /* For a job that can notice being cancelled to do so, and abort, before the caller goes on. */
    GRACE_MS = 250
};

struct engine {
    const struct backend *backend;
    struct driver *driver;
    atomic_int owners;
    atomic_bool stopped, aborting;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool claimed; /* A caller is inside engine_run(). */
    bool working; /* The backend is inside a job. */
    bool closing, closed;

    /* The job in hand, copied because it may outlast its caller. */
    struct job job;
    struct founding founding;
    struct derivation derivation;
    struct operation operation;
    muster_status status;
    muster_error error;
};

static muster_status prepare(const struct backend *backend, const struct wish *wish,
                             struct engine **out, muster_error *error)
{
    struct engine *engine = calloc(1, sizeof *engine);
    struct driver *driver = calloc(1, backend->driver_size);
    if (engine == NULL || driver == NULL) {
        free(engine);
        free(driver);
        return error_no_memory(error);
    }
    engine->backend = backend;
    engine->driver = driver;
    engine->owners = 1;
    pthread_mutex_init(&engine->lock, NULL);
    pthread_cond_init(&engine->changed, NULL);
    driver->device = -1;
    muster_status status = backend->prepare ? backend->prepare(driver, wish, error) : MUSTER_OK;
    if (status != MUSTER_OK) {
        engine_release(engine);
        return status;
    }
    *out = engine;
    return MUSTER_OK;
}

muster_status engine_new(const struct wish *wish, struct engine **engine, muster_error *error)
{
    *engine = NULL;
    if (wish->backend != NULL) {
        return prepare(wish->backend, wish, engine, error);
    }
    muster_error cause;
    muster_status status = MUSTER_UNSUPPORTED;
    for (size_t i = 0; i < BACKEND_COUNT && status == MUSTER_UNSUPPORTED; i++) {
        status = prepare(BACKENDS[i], wish, engine, &cause);
    }
    return status == MUSTER_OK ? MUSTER_OK : error_copy(error, &cause);
}

struct engine *engine_share(struct engine *engine)
{
    atomic_fetch_add(&engine->owners, 1);
    return engine;
}

void engine_release(struct engine *engine)
{
    /* A failed derivation's child goes last, since the parent's library may write to it. */
    while (engine != NULL && atomic_fetch_sub(&engine->owners, 1) == 1) {
        if (!engine->closed && engine->backend->close != NULL) {
            engine->aborting = true;
            engine->backend->close(engine->driver, &engine->aborting);
        }
        if (!engine->driver->stranded) {
            free(engine->job.memory);
            free(engine->driver);
        }
        struct engine *child = engine->job.child;
        pthread_cond_destroy(&engine->changed);
        pthread_mutex_destroy(&engine->lock);
        free(engine);
        engine = child;
    }
}

const struct backend *engine_backend(const struct engine *engine)
{
    return engine->backend;
}

struct driver *engine_driver(const struct engine *engine)
{
    return engine->driver;
}

bool engine_is_stopped(const struct engine *engine)
{
    return atomic_load(&engine->stopped);
}

/* The thread gets a share of the engine. */
static bool spawn(struct engine *engine, void *(*run)(void *engine))
{
    pthread_t thread;
    bool started = thread_start(&thread, "muster-backend", run, engine_share(engine)) == 0;
    if (started) {
        pthread_detach(thread);
    } else {
        atomic_fetch_sub(&engine->owners, 1);
    }
    return started;
}

static void *close_main(void *argument)
{
    struct engine *engine = argument;
    engine->backend->close(engine->driver, &engine->aborting);
    pthread_mutex_lock(&engine->lock);
    engine->closed = true;
    pthread_cond_broadcast(&engine->changed);
    pthread_mutex_unlock(&engine->lock);
    engine_release(engine);
    return NULL;
}

/* With the lock held. Without a thread, closing falls to the last owner. */
static void stop_locked(struct engine *engine, bool abort)
{
    engine->stopped = true;
    if (abort || engine->working) {
        engine->aborting = true;
    }
    if (engine->backend->close == NULL) {
        engine->closed = true;
    } else if (!engine->working && !engine->closing) {
        engine->closing = spawn(engine, close_main);
    }
}

void engine_stop(struct engine *engine, bool abort)
{
    pthread_mutex_lock(&engine->lock);
    stop_locked(engine, abort);
    pthread_mutex_unlock(&engine->lock);
}

/* Whether `*flag` has the value `wanted` by the deadline. */
static bool await(struct engine *engine, const bool *flag, bool wanted, uint64_t deadline_ms)
{
    struct timespec until = clock_timespec(deadline_ms);
    pthread_mutex_lock(&engine->lock);
    while (*flag != wanted &&
           pthread_cond_clockwait(&engine->changed, &engine->lock, CLOCK_MONOTONIC, &until) == 0) {
    }
    bool reached = *flag == wanted;
    pthread_mutex_unlock(&engine->lock);
    return reached;
}

bool engine_await_close(struct engine *engine, uint64_t deadline_ms)
{
    return await(engine, &engine->closed, true, deadline_ms);
}

/* Returns whether the engine is to close. With `will_close`, that is left to the caller. */
static bool finish_work(struct engine *engine, muster_status status, bool will_close)
{
    pthread_mutex_lock(&engine->lock);
    engine->status = status;
    engine->working = false;
    bool harmless = status == MUSTER_OK || status == MUSTER_INVALID || status == MUSTER_UNSUPPORTED;
    bool ends = !harmless || engine_is_stopped(engine);
    if (ends) {
        engine->closing = will_close;
        stop_locked(engine, true);
    }
    pthread_cond_broadcast(&engine->changed);
    pthread_mutex_unlock(&engine->lock);
    return ends;
}

static muster_status work(struct engine *engine, struct watchdog *watchdog)
{
    const struct backend *backend = engine->backend;
    const struct job *job = &engine->job;
    if (job->founding != NULL) {
        return backend->open(engine->driver, &engine->founding, watchdog, &engine->error);
    }
    if (job->operation != NULL) {
        return backend->run(engine->driver, &engine->operation, watchdog, &engine->error);
    }
    return backend->derive(engine->driver, job->child != NULL ? job->child->driver : NULL,
                           &engine->derivation, watchdog, &engine->error);
}

/* NCCL keeps an unfinished call's state in the calling thread, so that thread must abort it. */
static void *work_main(void *argument)
{
    struct engine *engine = argument;
    struct watchdog watchdog = {.task = "in use", .cancelled = &engine->stopped};
    if (finish_work(engine, work(engine, &watchdog), true)) {
        return close_main(engine);
    }
    engine_release(engine);
    return NULL;
}

static muster_status claim(struct engine *engine, const struct job *job, const char *task,
                           muster_error *error)
{
    pthread_mutex_lock(&engine->lock);
    bool stopped = engine_is_stopped(engine);
    bool taken = engine->claimed;
    if (!stopped && !taken) {
        engine->claimed = engine->working = true;
        engine->job = *job;
        engine->job.child = job->child != NULL ? engine_share(job->child) : NULL;
        engine->founding = job->founding ? *job->founding : (struct founding){0};
        engine->derivation = job->derivation ? *job->derivation : (struct derivation){0};
        engine->operation = job->operation ? *job->operation : (struct operation){0};
    }
    pthread_mutex_unlock(&engine->lock);
    if (stopped) {
        return error_set(error, MUSTER_ABORTED,
                         "the communicator was aborted before %s; open a new one", task);
    }
    return !taken ? MUSTER_OK
                  : error_set(error, MUSTER_INVALID,
                              "another thread is using the communicator; let it finish before %s",
                              task);
}

/* A stopped engine keeps its last job, which the library may not be done with. */
static void unclaim(struct engine *engine, muster_status status)
{
    struct job job = {0};
    pthread_mutex_lock(&engine->lock);
    engine->claimed = false;
    if (status == MUSTER_OK || !engine_is_stopped(engine)) {
        job = engine->job;
        engine->job = (struct job){0};
    }
    pthread_mutex_unlock(&engine->lock);
    engine_release(job.child);
    if (status != MUSTER_OK) {
        free(job.memory);
    }
}

muster_status engine_run(struct engine *engine, const struct job *job, struct watchdog *watchdog,
                         muster_error *error)
{
    muster_status status = claim(engine, job, watchdog->task, error);
    if (status != MUSTER_OK) {
        free(job->memory);
        return status;
    }
    watchdog->cancelled = &engine->stopped;
    if (!engine->backend->blocks) {
        finish_work(engine, work(engine, watchdog), false);
    } else if (!spawn(engine, work_main)) {
        error_set(&engine->error, MUSTER_NO_MEMORY,
                  "cannot start a thread for %s; raise this process's limits", watchdog->task);
        finish_work(engine, MUSTER_NO_MEMORY, false);
    }
    while (status == MUSTER_OK &&
           !await(engine, &engine->working, false, clock_now_ms() + WAKE_EVERY_MS)) {
        status = watchdog_check(watchdog, error);
    }
    if (status != MUSTER_OK) {
        engine_stop(engine, true);
    } else if (engine->status != MUSTER_OK) {
        status = error_copy(error, &engine->error);
    }
    if (status != MUSTER_OK && engine_is_stopped(engine)) {
        engine_await_close(engine, clock_now_ms() + GRACE_MS);
    }
    unclaim(engine, status);
    return status;
}
