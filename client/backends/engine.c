/* Runs a backend's calls on threads that can be left behind, and closes it when that is safe. */
#include "backends/engine.h"

#include <assert.h>
#include <stdlib.h>

#include "backends/fallback.h"
#include "backends/timing.h"
#include "base/clock.h"
#include "base/thread.h"

enum {
    WAKE_EVERY_MS = 20,
    /* How long a running call gets to notice an abort, before its handle is revoked. */
    NOTICE_MS = 100,
    /* How long a failed call gets to stop, before the caller goes on. */
    GRACE_MS = 250
};

/* The progress of a step that runs at most once, on a thread of its own. */
enum progress {
    NOT_STARTED,
    RUNNING,
    FINISHED
};

/* The life of a communicator. It only moves forward; set_state() has the table. */
enum engine_state {
    ENGINE_ACTIVE,
    ENGINE_STOPPED, /* It takes no more calls, and will close in good order. */
    ENGINE_ABORTED, /* It takes no more calls, and will close without waiting for its peers. */
    ENGINE_CLOSING, /* The backend is inside `close`. */
    ENGINE_CLOSED,
};

struct engine {
    const struct backend *backend;
    struct driver *driver;
    atomic_int owners;
    atomic_bool stopped; /* It has left ENGINE_ACTIVE. Waits poll this without the lock. */

    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool claimed; /* `caller` is inside engine_run(). */
    bool working; /* The backend is inside a call. */
    pthread_t caller;
    enum engine_state state;
    bool opened;    /* The library has made a handle, perhaps only after an abort. */
    bool aborted;   /* It has been in ENGINE_ABORTED. */
    bool may_close; /* The program is not using the handle. */
    enum progress draining, revoking;
    enum {
        LENT_TO_NONE,
        LENT_TO_BORROWER,
        LENT_TO_SEVERAL
    } lent;
    pthread_t borrower;

    /* The current call, copied because it may outlast its caller. */
    struct engine_call call;
    struct init_args init;
    struct split_args split;
    struct operation operation;
    muster_status status;
    muster_error error;
};

#define TO(state) (1U << (state))

/* The caller holds the lock. */
static void set_state(struct engine *engine, enum engine_state state)
{
    static const unsigned ALLOWED[] = {
        [ENGINE_ACTIVE] = TO(ENGINE_STOPPED) | TO(ENGINE_ABORTED),
        [ENGINE_STOPPED] = TO(ENGINE_STOPPED) | TO(ENGINE_ABORTED) | TO(ENGINE_CLOSING),
        [ENGINE_ABORTED] = TO(ENGINE_ABORTED) | TO(ENGINE_CLOSING),
        [ENGINE_CLOSING] = TO(ENGINE_CLOSED),
        [ENGINE_CLOSED] = 0,
    };
    assert((ALLOWED[engine->state] & TO(state)) != 0);
    /* A handle is never freed under a thread that may be using it. */
    assert(state != ENGINE_CLOSING ||
           (engine->may_close && !engine->working && engine->revoking != RUNNING));
    engine->state = state;
    engine->stopped = true;
    if (state == ENGINE_ABORTED) {
        engine->aborted = true;
    }
}

static muster_status prepare(const struct backend *backend, const struct comm_options *options,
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
    condition_init(&engine->changed);
    driver->device = -1;
    muster_status status = backend->prepare ? backend->prepare(driver, options, error) : MUSTER_OK;
    if (status != MUSTER_OK) {
        engine_release(engine);
        return status;
    }
    *out = engine;
    return MUSTER_OK;
}

muster_status engine_new(const struct comm_options *options, struct engine **engine,
                         muster_error *error)
{
    *engine = NULL;
    if (options->backend != NULL) {
        return prepare(options->backend, options, engine, error);
    }
    muster_error cause;
    muster_status status = MUSTER_UNSUPPORTED;
    for (size_t i = 0; i < BACKEND_COUNT && status == MUSTER_UNSUPPORTED; i++) {
        status = prepare(BACKENDS[i], options, engine, &cause);
        bool on_cpu = *engine != NULL && (*engine)->driver->device < 0;
        const char *why = on_cpu ? "their library is set to use the CPU" : cause.message;
        if ((on_cpu || status == MUSTER_UNSUPPORTED) &&
            fallback_check(BACKENDS[i], options, why, error) != MUSTER_OK) {
            engine_release(*engine);
            *engine = NULL;
            return MUSTER_UNSUPPORTED;
        }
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
    /* A failed split's child is freed last, since the parent's library may write to it. */
    while (engine != NULL && atomic_fetch_sub(&engine->owners, 1) == 1) {
        if (engine->state < ENGINE_CLOSING && engine->backend->close != NULL) {
            engine->backend->close(engine->driver, true);
        }
        if (!engine->driver->must_leak) {
            free(engine->call.memory);
            free(engine->driver);
        }
        struct engine *child = engine->call.child;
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

const struct driver *engine_lend(struct engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    bool stopped = engine_is_stopped(engine);
    if (!stopped && engine->lent == LENT_TO_NONE) {
        engine->lent = LENT_TO_BORROWER;
        engine->borrower = pthread_self();
    } else if (!stopped && !pthread_equal(engine->borrower, pthread_self())) {
        engine->lent = LENT_TO_SEVERAL;
    }
    pthread_mutex_unlock(&engine->lock);
    return stopped ? NULL : engine->driver;
}

/* ---- Threads, and waiting for them ---- */

/* Starts a detached thread, which gets a reference to the engine. */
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

static bool has_no_call(const struct engine *engine)
{
    return !engine->working;
}

static bool has_drained(const struct engine *engine)
{
    return engine->draining != RUNNING;
}

static bool is_idle(const struct engine *engine)
{
    return !engine->working && engine->revoking != RUNNING && engine->state != ENGINE_CLOSING;
}

static bool await(struct engine *engine, bool (*condition)(const struct engine *engine),
                  uint64_t deadline_ms)
{
    pthread_mutex_lock(&engine->lock);
    while (!condition(engine) &&
           condition_wait_until(&engine->changed, &engine->lock, deadline_ms)) {
    }
    bool reached = condition(engine);
    pthread_mutex_unlock(&engine->lock);
    return reached;
}

static muster_status await_watched(struct engine *engine,
                                   bool (*condition)(const struct engine *engine),
                                   struct watchdog *watchdog, muster_error *error)
{
    muster_status status = MUSTER_OK;
    while (status == MUSTER_OK && !await(engine, condition, clock_now_ms() + WAKE_EVERY_MS)) {
        status = watchdog_check(watchdog, error);
    }
    return status;
}

bool engine_has_call(struct engine *engine)
{
    return !await(engine, has_no_call, 0);
}

bool engine_await_idle(struct engine *engine, uint64_t deadline_ms)
{
    return await(engine, is_idle, deadline_ms);
}

/* ---- Stopping ---- */

static void advance_locked(struct engine *engine);

/* Ends a step's thread, and drops its reference. */
static void *finish_step(struct engine *engine, enum progress *step)
{
    pthread_mutex_lock(&engine->lock);
    *step = FINISHED;
    advance_locked(engine);
    pthread_mutex_unlock(&engine->lock);
    engine_release(engine);
    return NULL;
}

static void *drain_main(void *argument)
{
    struct engine *engine = argument;
    engine->backend->drain(engine->driver);
    return finish_step(engine, &engine->draining);
}

static void *revoke_main(void *argument)
{
    struct engine *engine = argument;
    await(engine, has_no_call, clock_now_ms() + NOTICE_MS);
    engine->backend->revoke(engine->driver);
    return finish_step(engine, &engine->revoking);
}

/* Reads `aborted` without the lock, since it no longer changes. */
static void *close_main(void *argument)
{
    struct engine *engine = argument;
    engine->backend->close(engine->driver, engine->aborted);
    pthread_mutex_lock(&engine->lock);
    set_state(engine, ENGINE_CLOSED);
    pthread_cond_broadcast(&engine->changed);
    pthread_mutex_unlock(&engine->lock);
    engine_release(engine);
    return NULL;
}

static bool is_ready_to_close(const struct engine *engine)
{
    return engine->may_close && is_idle(engine) && engine->state < ENGINE_CLOSING &&
           engine->backend->close != NULL;
}

/*
 * Starts closing or revoking if the state now allows it. If no thread can start, the last owner
 * closes.
 */
static void advance_locked(struct engine *engine)
{
    if (is_ready_to_close(engine)) {
        if (spawn(engine, close_main)) {
            set_state(engine, ENGINE_CLOSING);
        }
    } else if (engine->state == ENGINE_ABORTED && engine->opened && engine->driver->can_revoke &&
               engine->revoking == NOT_STARTED) {
        engine->revoking = spawn(engine, revoke_main) ? RUNNING : NOT_STARTED;
    }
    pthread_cond_broadcast(&engine->changed);
}

/*
 * Whether an abort may free the handle. One that the program has taken is normally only revoked. A
 * library that cannot revoke stops work only by freeing, which is safe on the one thread that took
 * the handle, and is part of the contract of a non-blocking handle.
 */
static bool abort_may_close(const struct engine *engine, pthread_t asker)
{
    bool is_borrower = engine->lent == LENT_TO_BORROWER && pthread_equal(engine->borrower, asker);
    return engine->lent == LENT_TO_NONE ||
           (!engine->driver->can_revoke && (is_borrower || engine->driver->nonblocking));
}

static void mark_aborted(struct engine *engine, pthread_t asker)
{
    if (engine->state < ENGINE_CLOSING) {
        set_state(engine, ENGINE_ABORTED);
        engine->may_close |= abort_may_close(engine, asker);
    }
}

void engine_abort(struct engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    mark_aborted(engine, pthread_self());
    advance_locked(engine);
    pthread_mutex_unlock(&engine->lock);
}

void engine_close(struct engine *engine, bool orderly)
{
    pthread_mutex_lock(&engine->lock);
    engine->may_close = true;
    if (engine->state < ENGINE_CLOSING) {
        bool aborts = engine->aborted || !orderly || engine->working;
        set_state(engine, aborts ? ENGINE_ABORTED : ENGINE_STOPPED);
    }
    advance_locked(engine);
    pthread_mutex_unlock(&engine->lock);
}

muster_status engine_drain(struct engine *engine, struct watchdog *watchdog, muster_error *error)
{
    pthread_mutex_lock(&engine->lock);
    bool started = spawn(engine, drain_main);
    engine->draining = started ? RUNNING : NOT_STARTED;
    pthread_mutex_unlock(&engine->lock);
    return started ? await_watched(engine, has_drained, watchdog, error) : error_no_memory(error);
}

/* ---- Calls ---- */

static muster_status work(struct engine *engine, struct watchdog *watchdog)
{
    const struct backend *backend = engine->backend;
    const struct engine_call *call = &engine->call;
    if (call->init != NULL) {
        return backend->open(engine->driver, &engine->init, watchdog, &engine->error);
    }
    if (engine->operation.timing != NULL) {
        return timing_run(backend, engine->driver, &engine->operation, watchdog, &engine->error);
    }
    if (call->operation != NULL) {
        return backend->run(engine->driver, &engine->operation, watchdog, &engine->error);
    }
    return backend->open_child(engine->driver, call->child != NULL ? call->child->driver : NULL,
                               &engine->split, watchdog, &engine->error);
}

/* Records a call's result. Returns whether the calling thread must now close the engine. */
static bool finish_work(struct engine *engine, muster_status status, bool offers_to_close)
{
    pthread_mutex_lock(&engine->lock);
    engine->status = status;
    engine->working = false;
    if (status == MUSTER_OK) {
        engine->opened = true;
        if (engine->call.child != NULL) {
            engine->call.child->opened = true; /* No other thread has it yet. */
        }
    } else if (status != MUSTER_INVALID && status != MUSTER_UNSUPPORTED && engine->claimed) {
        mark_aborted(engine, engine->caller);
    }
    bool closes = offers_to_close && is_ready_to_close(engine);
    if (closes) {
        set_state(engine, ENGINE_CLOSING);
    }
    advance_locked(engine);
    pthread_mutex_unlock(&engine->lock);
    return closes;
}

/* Older NCCLs keep an unfinished call's state in the calling thread, so that thread aborts it. */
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

static muster_status claim(struct engine *engine, const struct engine_call *call, const char *task,
                           muster_error *error)
{
    pthread_mutex_lock(&engine->lock);
    bool stopped = engine_is_stopped(engine);
    bool taken = engine->claimed;
    if (!stopped && !taken) {
        engine->claimed = engine->working = true;
        engine->caller = pthread_self();
        engine->call = *call;
        engine->call.child = call->child != NULL ? engine_share(call->child) : NULL;
        engine->init = call->init ? *call->init : (struct init_args){0};
        engine->split = call->split ? *call->split : (struct split_args){0};
        engine->operation = call->operation ? *call->operation : (struct operation){0};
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

/* A stopped engine keeps its last call, which the library may not be done with. */
static void unclaim(struct engine *engine, muster_status status)
{
    struct engine_call call = {0};
    pthread_mutex_lock(&engine->lock);
    engine->claimed = false;
    if (status == MUSTER_OK || !engine_is_stopped(engine)) {
        call = engine->call;
        engine->call = (struct engine_call){0};
    }
    pthread_mutex_unlock(&engine->lock);
    engine_release(call.child);
    if (status != MUSTER_OK) {
        free(call.memory);
    }
}

muster_status engine_run(struct engine *engine, const struct engine_call *call,
                         struct watchdog *watchdog, muster_error *error)
{
    muster_status status = claim(engine, call, watchdog->task, error);
    if (status != MUSTER_OK) {
        free(call->memory);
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
    status = await_watched(engine, has_no_call, watchdog, error);
    if (status != MUSTER_OK) {
        engine_abort(engine);
    } else if (engine->status != MUSTER_OK) {
        status = error_copy(error, &engine->error);
    } else if (engine_is_stopped(engine) && call->operation != NULL) {
        status = watchdog_check(watchdog, error); /* A kernel that was stopped leaves no result. */
    }
    if (status != MUSTER_OK && engine_is_stopped(engine)) {
        engine_await_idle(engine, clock_now_ms() + GRACE_MS);
    }
    unclaim(engine, status);
    return status;
}
