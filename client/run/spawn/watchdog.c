/* Polls the workers' timers and process states, and kills a worker that is stuck. */
#include "run/spawn/watchdog.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/list.h"
#include "base/parse.h"
#include "link/timer.h"
#include "run/os/process.h"
#include "run/output/say.h"

enum {
    CHECK_EVERY_MS = 100 /* As torchrun does. */
};

struct worker_timer {
    struct list link;
    pid_t pid;
    int signal;
    double expiry;
    char scope[];
};

struct watched {
    pid_t pid; /* 0 unless it is running and has not been reported. */
    uint32_t rank;
    uint64_t asleep_since_ms; /* When its uninterruptible sleep began, or 0. */

    /* The first of its timers that expired with a signal. */
    struct worker_timer *expired;
    uint64_t kill_at_ms;
};

struct worker_watchdog {
    struct watchdog_config config;
    watchdog_handler *stuck;
    void *owner;
    struct event readable, check_timer;
    struct evbuffer *input;
    struct list timers;
    uint32_t count;
    struct watched workers[];
};

bool watchdog_configure(struct watchdog_config *config, const struct options *options,
                        const char *scratch, struct text *why)
{
    *config = (struct watchdog_config){.timer_file = -1, .grace_ms = options->grace_ms};
    const char *timeout = parse_env_trimmed("TORCHELASTIC_UNINTERRUPTIBLE_STATE_TIMEOUT");
    if (timeout != NULL && timeout[0] != '-' &&
        !parse_duration(timeout, &config->uninterruptible_ms, why)) {
        say("note: TORCHELASTIC_UNINTERRUPTIBLE_STATE_TIMEOUT has no effect: %s", why->chars);
    }
    if (parse_env("TORCHELASTIC_HEALTH_CHECK_PORT") != NULL) {
        say("note: TORCHELASTIC_HEALTH_CHECK_PORT has no effect: torchrun serves nothing there "
            "either");
    }
    const char *enabled = parse_env_trimmed("TORCHELASTIC_ENABLE_FILE_TIMER");
    if (enabled == NULL || strcmp(enabled, "1") != 0) {
        return true;
    }
    config->timer_file = timer_file_open(scratch, why);
    return config->timer_file >= 0;
}

static void report(struct worker_watchdog *watchdog, struct watched *worker, const char *cause,
                   int signal)
{
    worker->pid = 0;
    watchdog->stuck(watchdog->owner, (uint32_t)(worker - watchdog->workers), cause,
                    128 + (uint32_t)signal);
}

static void report_expiry(struct worker_watchdog *watchdog, struct watched *worker)
{
    report(watchdog, worker, PHRASE("let its timer %s expire", QUOTED(worker->expired->scope)),
           worker->expired->signal);
}

static void on_request(void *owner, const struct timer_request *request)
{
    struct worker_watchdog *watchdog = owner;
    LIST_EACH (struct worker_timer, timer, &watchdog->timers, link) {
        if (timer->pid == request->pid && strcmp(timer->scope, request->scope) == 0) {
            list_remove(&timer->link);
            free(timer);
            break;
        }
    }
    size_t size = strlen(request->scope) + 1;
    struct worker_timer *timer = request->expiry >= 0 ? malloc(sizeof *timer + size) : NULL;
    if (timer != NULL) {
        *timer = (struct worker_timer){
            .pid = request->pid, .signal = request->signal, .expiry = request->expiry};
        memcpy(timer->scope, request->scope, size);
        list_append(&watchdog->timers, &timer->link);
    }
}

static void on_readable(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct worker_watchdog *watchdog = argument;
    timer_file_read(fd, watchdog->input, on_request, watchdog);
}

/* The worker that a process is or descends from, or NULL. Each worker leads a session. */
static struct watched *worker_of(struct worker_watchdog *watchdog, pid_t pid)
{
    for (; pid > 1; pid = process_parent(pid)) {
        pid_t session = getsid(pid);
        for (uint32_t i = 0; i < watchdog->count && session > 0; i++) {
            if (watchdog->workers[i].pid == session) {
                return &watchdog->workers[i];
            }
        }
    }
    return NULL;
}

/* Takes ownership of the timer. */
static void expire(struct worker_watchdog *watchdog, struct worker_timer *timer)
{
    struct watched *worker = worker_of(watchdog, timer->pid);
    if (worker == NULL) {
        if (getsid(timer->pid) >= 0) { /* A process that has ended needs no warning. */
            say("ignoring timer %s of process %d, which belongs to none of this launcher's workers",
                QUOTED(timer->scope), timer->pid);
        }
    } else if (timer->signal == 0) {
        say("timer %s of rank %u has expired", QUOTED(timer->scope), worker->rank);
    } else {
        say("timer %s of rank %u has expired; sending %s to process %d", QUOTED(timer->scope),
            worker->rank, SIGNAL_NAME(timer->signal), timer->pid);
        kill(timer->pid, timer->signal);
        if (worker->expired == NULL) {
            worker->expired = timer;
            worker->kill_at_ms = clock_now_ms() + watchdog->config.grace_ms;
            return;
        }
    }
    free(timer);
}

static void check_timers(struct worker_watchdog *watchdog)
{
    struct timespec now; /* The client's deadlines are by the wall clock. */
    clock_gettime(CLOCK_REALTIME, &now);
    /* A timer that was stopped in time must not expire because we were slow to read. */
    timer_file_read(watchdog->config.timer_file, watchdog->input, on_request, watchdog);
    LIST_EACH (struct worker_timer, timer, &watchdog->timers, link) {
        if (timer->expiry <= (double)now.tv_sec + (double)now.tv_nsec / 1e9) {
            list_remove(&timer->link);
            expire(watchdog, timer);
        }
    }
}

static void check_worker(struct worker_watchdog *watchdog, struct watched *worker)
{
    uint64_t now_ms = clock_now_ms();
    uint32_t limit_ms = watchdog->config.uninterruptible_ms;
    if (worker->expired != NULL && now_ms >= worker->kill_at_ms) {
        kill(-worker->pid, SIGKILL);
        report_expiry(watchdog, worker);
    } else if (limit_ms == 0 || process_state(worker->pid) != 'D') {
        worker->asleep_since_ms = 0;
    } else if (worker->asleep_since_ms == 0) {
        worker->asleep_since_ms = now_ms;
    } else if (now_ms - worker->asleep_since_ms >= limit_ms) {
        kill(-worker->pid, SIGKILL);
        report(watchdog, worker, PHRASE("was in uninterruptible sleep for %s", DURATION(limit_ms)),
               SIGKILL);
    }
}

static void on_check_due(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct worker_watchdog *watchdog = argument;
    if (watchdog->config.timer_file >= 0) {
        check_timers(watchdog);
    }
    for (uint32_t i = 0; i < watchdog->count; i++) {
        if (watchdog->workers[i].pid != 0) {
            check_worker(watchdog, &watchdog->workers[i]);
        }
    }
    timer_start(&watchdog->check_timer, CHECK_EVERY_MS);
}

struct worker_watchdog *watchdog_new(struct event_base *base, const struct watchdog_config *config,
                                     uint32_t workers, watchdog_handler *stuck, void *owner)
{
    struct worker_watchdog *watchdog =
        calloc(1, sizeof *watchdog + workers * sizeof(struct watched));
    if (watchdog == NULL) {
        return NULL;
    }
    *watchdog = (struct worker_watchdog){.config = *config,
                                         .stuck = stuck,
                                         .owner = owner,
                                         .input = evbuffer_new(),
                                         .count = workers};
    if (watchdog->input == NULL) {
        free(watchdog);
        return NULL;
    }
    list_init(&watchdog->timers);
    event_assign(&watchdog->readable, base, config->timer_file, EV_READ | EV_PERSIST, on_readable,
                 watchdog);
    evtimer_assign(&watchdog->check_timer, base, on_check_due, watchdog);
    if (config->timer_file >= 0) {
        event_add(&watchdog->readable, NULL);
    }
    if (config->timer_file >= 0 || config->uninterruptible_ms > 0) {
        timer_start(&watchdog->check_timer, CHECK_EVERY_MS);
    }
    return watchdog;
}

void watchdog_free(struct worker_watchdog *watchdog)
{
    if (watchdog == NULL) {
        return;
    }
    LIST_EACH (struct worker_timer, timer, &watchdog->timers, link) {
        free(timer);
    }
    for (uint32_t i = 0; i < watchdog->count; i++) {
        free(watchdog->workers[i].expired);
    }
    evtimer_del(&watchdog->check_timer);
    event_del(&watchdog->readable);
    evbuffer_free(watchdog->input);
    free(watchdog);
}

void watchdog_started(struct worker_watchdog *watchdog, uint32_t local_rank, uint32_t rank,
                      pid_t pid)
{
    free(watchdog->workers[local_rank].expired);
    watchdog->workers[local_rank] = (struct watched){.pid = pid, .rank = rank};
}

void watchdog_exited(struct worker_watchdog *watchdog, uint32_t local_rank)
{
    struct watched *worker = &watchdog->workers[local_rank];
    if (worker->pid != 0 && worker->expired != NULL) {
        report_expiry(watchdog, worker);
    }
    worker->pid = 0;
}
