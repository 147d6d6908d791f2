/* Runs a link on its own thread, and passes blocking calls to it through a queue. */
#include "sdk/io_thread.h"

#include <assert.h>
#include <errno.h>
#include <event2/event_struct.h>
#include <semaphore.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/list.h"
#include "base/thread.h"
#include "link/timer.h"
#include "proto/tls.h"

enum {
    POLL_MS = 100,
    FIRST_WARNING_MS = 3000, /* A store that starts along with its job is up by then. */
    NEXT_WARNING_MS = 30 * 1000
};

struct io_thread {
    pid_t pid;
    bool (*interrupted)(void *context);
    void (*unreachable)(void *context, const char *why);
    void *context;
    const struct link_handlers *handlers;
    void *owner;
    atomic_size_t value_limit;

    pthread_t thread;
    sem_t finished;   /* Posted when the thread no longer uses this struct. */
    bool never_exits; /* The thread then sleeps for ever: its OpenSSL state cannot be released. */
    struct event_base *base;
    struct link *link;
    int wakeup_fd;
    struct event wakeup;
    struct event unreachable_timer; /* Warns of an unreachable store, until the first call ends. */

    pthread_mutex_t lock;
    struct list queue; /* The calls that the thread has yet to send or cancel. */
    bool stopping;
    char *warning; /* Why the store is unreachable, until the caller is told; or NULL. */
};

/* One blocking call. It lives on its caller's stack. */
struct blocking_call {
    struct io_thread *io;
    const Wire__Request *request;
    bool no_reply;
    const atomic_bool *cancel;
    reply_reader *reader;
    void *out;
    muster_error *error;
    struct link_call *sent;

    /* Under the lock. */
    struct list in_queue;
    bool cancelled, done;
    muster_status status;
    pthread_cond_t finished;
};

static void finish(struct blocking_call *call, muster_status status)
{
    struct io_thread *io = call->io;
    pthread_mutex_lock(&io->lock);
    list_remove(&call->in_queue);
    free(io->warning);
    io->warning = NULL;
    assert(!call->done);
    call->status = status;
    call->done = true;
    pthread_cond_signal(&call->finished);
    pthread_mutex_unlock(&io->lock);
}

/*
 * The store may send no notice about a generation that is gone, so a call's error tells the owner
 * too, before the caller wakes.
 */
static void report_end(const struct io_thread *io, const Wire__Error *wire)
{
    if (io->handlers != NULL && io->handlers->broken != NULL) {
        muster_error error;
        error_from_wire(&error, wire);
        io->handlers->broken(io->owner, &error);
    }
}

static void on_reply(void *context, const Wire__Reply *reply)
{
    struct blocking_call *call = context;
    event_del(&call->io->unreachable_timer);
    const Wire__Welcome *welcome = link_welcome(call->io->link);
    if (welcome != NULL) {
        atomic_store(&call->io->value_limit, welcome->max_value_bytes);
    }
    muster_status status = error_from_wire(call->error, reply->error);
    if (status == MUSTER_ABORTED || status == MUSTER_STALE) {
        report_end(call->io, reply->error);
    }
    if (status == MUSTER_OK && call->reader != NULL) {
        status = call->reader(reply, call->out, call->error);
    }
    finish(call, status);
}

static void send_call(struct blocking_call *call, bool cancelled)
{
    if (call->sent == NULL) {
        call->sent =
            link_send(call->io->link, call->request, call->no_reply ? NULL : on_reply, call);
    }
    if (call->sent == NULL) {
        finish(call, error_no_memory(call->error));
    } else if (call->no_reply) {
        finish(call, MUSTER_OK);
    } else if (cancelled) {
        link_cancel(call->sent);
    }
}

static void on_wakeup(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct io_thread *io = argument;
    eventfd_t count = 0;
    eventfd_read(fd, &count);
    pthread_mutex_lock(&io->lock);
    while (!list_empty(&io->queue)) {
        struct blocking_call *call = OWNER(io->queue.next, struct blocking_call, in_queue);
        bool cancelled = call->cancelled;
        list_remove(&call->in_queue);
        pthread_mutex_unlock(&io->lock);
        send_call(call, cancelled);
        pthread_mutex_lock(&io->lock);
    }
    if (io->stopping) {
        event_base_loopbreak(io->base);
    }
    pthread_mutex_unlock(&io->lock);
}

static void on_unreachable_timer(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct io_thread *io = argument;
    const char *warning = link_connect_error(io->link);
    if (warning != NULL) {
        pthread_mutex_lock(&io->lock);
        free(io->warning);
        io->warning = strdup(warning);
        pthread_mutex_unlock(&io->lock);
    }
    timer_start(&io->unreachable_timer, warning != NULL ? NEXT_WARNING_MS : FIRST_WARNING_MS);
}

static void *thread_main(void *argument)
{
    struct io_thread *io = argument;
    event_base_dispatch(io->base);
    bool never_exits = io->never_exits = !tls_release_thread();
    sem_post(&io->finished);
    if (never_exits) {
        for (;;) {
            pause();
        }
    }
    return NULL;
}

static void free_parts(struct io_thread *io)
{
    link_free(io->link);
    if (io->base != NULL) {
        event_del(&io->wakeup);
        event_del(&io->unreachable_timer);
        event_base_free(io->base);
    }
    if (io->wakeup_fd >= 0) {
        close(io->wakeup_fd);
    }
    sem_destroy(&io->finished);
    pthread_mutex_destroy(&io->lock);
    free(io->warning);
    free(io);
}

static muster_status fail_to_start(int number, muster_error *error)
{
    return error_set(error, MUSTER_NO_MEMORY,
                     "cannot start the connection's thread: %s; raise this process's limits",
                     strerror(number));
}

static muster_status start(struct io_thread *io, const struct link_config *config,
                           muster_error *error)
{
    io->wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    io->base = io->wakeup_fd >= 0 ? loop_new() : NULL;
    if (io->base == NULL) {
        return fail_to_start(errno, error);
    }
    event_assign(&io->wakeup, io->base, io->wakeup_fd, EV_READ | EV_PERSIST, on_wakeup, io);
    evtimer_assign(&io->unreachable_timer, io->base, on_unreachable_timer, io);
    struct timeval delay = clock_timeval(FIRST_WARNING_MS);
    if (event_add(&io->wakeup, NULL) != 0 ||
        (io->unreachable != NULL && event_add(&io->unreachable_timer, &delay) != 0)) {
        return error_no_memory(error);
    }
    muster_status status = link_new(io->base, config, io->handlers, io->owner, &io->link, error);
    if (status != MUSTER_OK) {
        return status;
    }
    int number = thread_start(&io->thread, "muster", thread_main, io);
    return number == 0 ? MUSTER_OK : fail_to_start(number, error);
}

muster_status io_thread_new(const struct link_config *link_config,
                            const struct link_handlers *handlers, void *owner,
                            const muster_config *config, struct io_thread **io, muster_error *error)
{
    *io = NULL;
    struct io_thread *made = calloc(1, sizeof *made);
    if (made == NULL) {
        return error_no_memory(error);
    }
    made->pid = getpid();
    made->interrupted = config->interrupted;
    made->unreachable = config->unreachable;
    made->context = config->context;
    made->handlers = handlers;
    made->owner = owner;
    pthread_mutex_init(&made->lock, NULL);
    sem_init(&made->finished, 0, 0);
    list_init(&made->queue);
    muster_status status = start(made, link_config, error);
    if (status != MUSTER_OK) {
        free_parts(made);
        return status;
    }
    *io = made;
    return MUSTER_OK;
}

void io_thread_free(struct io_thread *io)
{
    if (io == NULL) {
        return;
    }
    pthread_mutex_lock(&io->lock);
    io->stopping = true;
    pthread_mutex_unlock(&io->lock);
    eventfd_write(io->wakeup_fd, 1);
    while (sem_wait(&io->finished) != 0) {
    }
    if (!io->never_exits) {
        pthread_join(io->thread, NULL);
    }
    free_parts(io);
}

/* Queues the call for the thread. The caller holds the lock. */
static void enqueue(struct blocking_call *call)
{
    if (list_empty(&call->in_queue)) {
        list_append(&call->io->queue, &call->in_queue);
    }
    eventfd_write(call->io->wakeup_fd, 1);
}

/*
 * Waits briefly, then runs the user's callbacks. The caller holds the lock, which is released for
 * those.
 */
static void wait_or_cancel(struct blocking_call *call)
{
    struct io_thread *io = call->io;
    if (condition_wait_until(&call->finished, &io->lock, clock_now_ms() + POLL_MS) || call->done) {
        return;
    }
    char *warning = io->warning;
    io->warning = NULL;
    pthread_mutex_unlock(&io->lock);
    if (warning != NULL) {
        io->unreachable(io->context, warning);
        free(warning);
    }
    bool interrupted = io_is_interrupted(io) || (call->cancel != NULL && *call->cancel);
    pthread_mutex_lock(&io->lock);
    if (interrupted && !call->done) {
        call->cancelled = true;
        enqueue(call);
    }
}

static muster_status run(struct blocking_call *call)
{
    struct io_thread *io = call->io;
    if (io_is_inherited(io)) {
        return error_set(
            call->error, MUSTER_INVALID,
            "this handle was made before a fork and belongs to the parent; join or connect again");
    }
    condition_init(&call->finished);
    list_init(&call->in_queue);

    bool polls = io->interrupted != NULL || io->unreachable != NULL || call->cancel != NULL;
    pthread_mutex_lock(&io->lock);
    enqueue(call);
    while (!call->done) {
        if (polls && !call->no_reply && !call->cancelled) {
            wait_or_cancel(call);
        } else {
            pthread_cond_wait(&call->finished, &io->lock);
        }
    }
    pthread_mutex_unlock(&io->lock);
    pthread_cond_destroy(&call->finished);
    if (call->cancelled && call->status != MUSTER_OK) {
        return error_set(call->error, MUSTER_INTERRUPTED, "the call was interrupted");
    }
    return call->status;
}

muster_status io_call(struct io_thread *io, const atomic_bool *cancel, const Wire__Request *request,
                      reply_reader *reader, void *out, muster_error *error)
{
    return run(&(struct blocking_call){.io = io,
                                       .request = request,
                                       .cancel = cancel,
                                       .reader = reader,
                                       .out = out,
                                       .error = error});
}

void io_post(struct io_thread *io, const Wire__Request *request)
{
    run(&(struct blocking_call){.io = io, .request = request, .no_reply = true});
}

size_t io_value_limit(struct io_thread *io)
{
    return atomic_load(&io->value_limit);
}

const struct job_clock *io_clock(const struct io_thread *io)
{
    return link_clock(io->link);
}

bool io_is_inherited(const struct io_thread *io)
{
    return io->pid != getpid();
}

bool io_is_interrupted(const struct io_thread *io)
{
    return io->interrupted != NULL && io->interrupted(io->context);
}
