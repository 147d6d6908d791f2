#include "sdk/client.h"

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
    LOOKOUT_MS = 3000, /* A store that starts along with its job is up by then. */
    REMINDER_MS = 30 * 1000
};

struct client {
    pid_t pid;
    bool (*interrupted)(void *context);
    void (*unreachable)(void *context, const char *why);
    void *context;
    const struct link_handlers *handlers;
    void *owner;
    atomic_size_t value_limit;

    pthread_t thread;
    sem_t served; /* The thread is done with the client. */
    bool lingers; /* It then stays until the process is gone. */
    struct event_base *base;
    struct link *link;
    int doorbell;
    struct event rung;
    struct event lookout; /* For a store that is out of reach, until the first call ends. */

    pthread_mutex_t lock;
    struct list errands; /* That the thread has yet to look at. */
    bool stopping;
    char *trouble; /* That the caller has yet to be told of, or NULL. */
};

/* One blocking call. It lives on its caller's stack. */
struct errand {
    struct client *client;
    const Wire__Request *request;
    bool posted;
    const atomic_bool *cancel;
    client_reader *reader;
    void *out;
    muster_error *error;
    struct link_call *call;

    /* Under the lock. */
    struct list in_client;
    bool cancelled, done;
    muster_status status;
    pthread_cond_t finished;
};

static void finish(struct errand *errand, muster_status status)
{
    struct client *client = errand->client;
    pthread_mutex_lock(&client->lock);
    list_remove(&errand->in_client);
    free(client->trouble);
    client->trouble = NULL;
    errand->status = status;
    errand->done = true;
    pthread_cond_signal(&errand->finished);
    pthread_mutex_unlock(&client->lock);
}

/* No notice need come of a generation that is gone, so the owner hears before the caller does. */
static void report_end(const struct client *client, const Wire__Error *wire)
{
    if (client->handlers != NULL && client->handlers->broken != NULL) {
        muster_error error;
        error_from_wire(&error, wire);
        client->handlers->broken(client->owner, &error);
    }
}

static void on_reply(void *context, const Wire__Reply *reply)
{
    struct errand *errand = context;
    event_del(&errand->client->lookout);
    const Wire__Welcome *welcome = link_welcome(errand->client->link);
    if (welcome != NULL) {
        atomic_store(&errand->client->value_limit, welcome->max_value_bytes);
    }
    muster_status status = error_from_wire(errand->error, reply->error);
    if (status == MUSTER_ABORTED || status == MUSTER_STALE) {
        report_end(errand->client, reply->error);
    }
    if (status == MUSTER_OK && errand->reader != NULL) {
        status = errand->reader(reply, errand->out, errand->error);
    }
    finish(errand, status);
}

static void run_errand(struct errand *errand, bool cancelled)
{
    if (errand->call == NULL) {
        errand->call = link_send(errand->client->link, errand->request,
                                 errand->posted ? NULL : on_reply, errand);
    }
    if (errand->call == NULL) {
        finish(errand, error_no_memory(errand->error));
    } else if (errand->posted) {
        finish(errand, MUSTER_OK);
    } else if (cancelled) {
        link_cancel(errand->call);
    }
}

static void on_rung(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct client *client = argument;
    eventfd_t rings = 0;
    eventfd_read(fd, &rings);
    pthread_mutex_lock(&client->lock);
    while (!list_empty(&client->errands)) {
        struct errand *errand = OWNER(client->errands.next, struct errand, in_client);
        bool cancelled = errand->cancelled;
        list_remove(&errand->in_client);
        pthread_mutex_unlock(&client->lock);
        run_errand(errand, cancelled);
        pthread_mutex_lock(&client->lock);
    }
    if (client->stopping) {
        event_base_loopbreak(client->base);
    }
    pthread_mutex_unlock(&client->lock);
}

static void on_lookout(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct client *client = argument;
    const char *trouble = link_trouble(client->link);
    if (trouble != NULL) {
        pthread_mutex_lock(&client->lock);
        free(client->trouble);
        client->trouble = strdup(trouble);
        pthread_mutex_unlock(&client->lock);
    }
    timer_start(&client->lookout, trouble != NULL ? REMINDER_MS : LOOKOUT_MS);
}

static void *serve(void *argument)
{
    struct client *client = argument;
    event_base_dispatch(client->base);
    bool lingers = client->lingers = !tls_release_thread();
    sem_post(&client->served);
    if (lingers) {
        for (;;) {
            pause();
        }
    }
    return NULL;
}

static void free_parts(struct client *client)
{
    link_free(client->link);
    if (client->base != NULL) {
        event_del(&client->rung);
        event_del(&client->lookout);
        event_base_free(client->base);
    }
    if (client->doorbell >= 0) {
        close(client->doorbell);
    }
    sem_destroy(&client->served);
    pthread_mutex_destroy(&client->lock);
    free(client->trouble);
    free(client);
}

static muster_status fail_to_start(int number, muster_error *error)
{
    return error_set(error, MUSTER_NO_MEMORY,
                     "cannot start the connection's thread: %s; raise this process's limits",
                     strerror(number));
}

static muster_status start(struct client *client, const struct link_config *config,
                           muster_error *error)
{
    client->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    client->base = client->doorbell >= 0 ? loop_new() : NULL;
    if (client->base == NULL) {
        return fail_to_start(errno, error);
    }
    event_assign(&client->rung, client->base, client->doorbell, EV_READ | EV_PERSIST, on_rung,
                 client);
    evtimer_assign(&client->lookout, client->base, on_lookout, client);
    struct timeval delay = clock_timeval(LOOKOUT_MS);
    if (event_add(&client->rung, NULL) != 0 ||
        (client->unreachable != NULL && event_add(&client->lookout, &delay) != 0)) {
        return error_no_memory(error);
    }
    muster_status status =
        link_new(client->base, config, client->handlers, client->owner, &client->link, error);
    if (status != MUSTER_OK) {
        return status;
    }
    int number = thread_start(&client->thread, "muster", serve, client);
    return number == 0 ? MUSTER_OK : fail_to_start(number, error);
}

muster_status client_new(const struct link_config *link_config,
                         const struct link_handlers *handlers, void *owner,
                         const muster_config *config, struct client **client, muster_error *error)
{
    *client = NULL;
    struct client *made = calloc(1, sizeof *made);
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
    sem_init(&made->served, 0, 0);
    list_init(&made->errands);
    muster_status status = start(made, link_config, error);
    if (status != MUSTER_OK) {
        free_parts(made);
        return status;
    }
    *client = made;
    return MUSTER_OK;
}

void client_free(struct client *client)
{
    if (client == NULL) {
        return;
    }
    pthread_mutex_lock(&client->lock);
    client->stopping = true;
    pthread_mutex_unlock(&client->lock);
    eventfd_write(client->doorbell, 1);
    while (sem_wait(&client->served) != 0) {
    }
    if (!client->lingers) {
        pthread_join(client->thread, NULL);
    }
    free_parts(client);
}

/* With the lock held. */
static void hand_over(struct errand *errand)
{
    if (list_empty(&errand->in_client)) {
        list_append(&errand->client->errands, &errand->in_client);
    }
    eventfd_write(errand->client->doorbell, 1);
}

/* With the lock held. The user's callbacks run without it. */
static void wait_or_cancel(struct errand *errand)
{
    struct client *client = errand->client;
    if (condition_wait_until(&errand->finished, &client->lock, clock_now_ms() + POLL_MS) ||
        errand->done) {
        return;
    }
    char *trouble = client->trouble;
    client->trouble = NULL;
    pthread_mutex_unlock(&client->lock);
    if (trouble != NULL) {
        client->unreachable(client->context, trouble);
        free(trouble);
    }
    bool interrupted = client_is_interrupted(client) || (errand->cancel != NULL && *errand->cancel);
    pthread_mutex_lock(&client->lock);
    if (interrupted && !errand->done) {
        errand->cancelled = true;
        hand_over(errand);
    }
}

static muster_status run(struct errand *errand)
{
    struct client *client = errand->client;
    if (client_is_inherited(client)) {
        return error_set(
            errand->error, MUSTER_INVALID,
            "this handle was made before a fork and belongs to the parent; join or connect again");
    }
    condition_init(&errand->finished);
    list_init(&errand->in_client);

    bool polls =
        client->interrupted != NULL || client->unreachable != NULL || errand->cancel != NULL;
    pthread_mutex_lock(&client->lock);
    hand_over(errand);
    while (!errand->done) {
        if (polls && !errand->posted && !errand->cancelled) {
            wait_or_cancel(errand);
        } else {
            pthread_cond_wait(&errand->finished, &client->lock);
        }
    }
    pthread_mutex_unlock(&client->lock);
    pthread_cond_destroy(&errand->finished);
    if (errand->cancelled && errand->status != MUSTER_OK) {
        return error_set(errand->error, MUSTER_INTERRUPTED, "the call was interrupted");
    }
    return errand->status;
}

muster_status client_call(struct client *client, const Wire__Request *request,
                          client_reader *reader, void *out, muster_error *error)
{
    return client_call_unless(client, NULL, request, reader, out, error);
}

muster_status client_call_unless(struct client *client, const atomic_bool *cancel,
                                 const Wire__Request *request, client_reader *reader, void *out,
                                 muster_error *error)
{
    return run(&(struct errand){.client = client,
                                .request = request,
                                .cancel = cancel,
                                .reader = reader,
                                .out = out,
                                .error = error});
}

void client_post(struct client *client, const Wire__Request *request)
{
    run(&(struct errand){.client = client, .request = request, .posted = true});
}

size_t client_value_limit(struct client *client)
{
    return atomic_load(&client->value_limit);
}

const struct job_clock *client_clock(const struct client *client)
{
    return link_clock(client->link);
}

bool client_is_inherited(const struct client *client)
{
    return client->pid != getpid();
}

bool client_is_interrupted(const struct client *client)
{
    return client->interrupted != NULL && client->interrupted(client->context);
}
