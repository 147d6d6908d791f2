#include "run/workers/keeper.h"

#include <errno.h>
#include <event2/event_struct.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "run/process.h"
#include "run/warm/standbys.h"
#include "run/warm/warmth.h"
#include "run/workers/outbox.h"
#include "run/workers/pause.h"
#include "run/workers/recipients.h"

enum {
    OWN_COPY_MS = 250,
    SCRIPTS_MS = 2000, /* For reading the scripts of all wrappers. */
    PARTING_MS = 1000  /* A killed process may be stuck in a driver for much longer. */
};

struct order {
    enum {
        ORDER_SPAWN, /* Comes with the streams. */
        ORDER_RELEASE,
        ORDER_FORWARD,
        ORDER_TERMINATE,
        ORDER_SWEEP,
        ORDER_KILL,
        ORDER_PERMIT,
    } kind;
    int signal;
    pid_t sender;
    uint64_t until_ms;
    struct assignment assignment;
};

struct news {
    enum {
        NEWS_SPAWNED,
        NEWS_MISFIRED,
        NEWS_CHANGED,
        NEWS_EMPTIED,
    } kind;
    uint32_t crew, local_rank;
    pid_t pid;
    int status;
    struct mishap mishap;
};

/* ---- In the keeper ---- */

struct child {
    pid_t pid; /* 0 once reaped. */
    uint32_t crew;
    bool held; /* It has yet to be released. */
    struct mishap mishap;
};

struct pending {
    struct order order;
    struct streams streams;
};

struct ward {
    const struct launch *launch;
    int orders, children;
    int births[2]; /* A pipe for the news of workers that have not yet run their program. */
    struct outbox news;
    uint32_t crew;
    bool releasing, sweeping, killing;
    struct child workers[MOST_PROCESSES]; /* By local rank. */
    struct pids asked;                    /* The processes that have been asked to end. */
    struct pause pause;
    struct standbys *standbys; /* NULL unless the launch is warm. */
    /* An order in the middle of a handover would cost the standby, so it waits here. */
    struct pending backlog[MOST_PROCESSES + 1];
    size_t backlog_count;
};

/* A stopped process must go on to act on a signal, but not while it has no permit to run. */
static int waking_signal(const struct ward *ward)
{
    return pause_is_on(&ward->pause) ? 0 : SIGCONT;
}

static void signal_groups(const struct ward *ward, int signal)
{
    for (uint32_t i = 0; i < ward->launch->processes; i++) {
        pid_t pid = ward->workers[i].pid;
        if (pid != 0 && kill(-pid, signal) != 0) {
            kill(pid, signal); /* It is too young to have a group. */
        }
    }
}

/* The end of a wait of `ms`, which must not keep us from pausing the workers in time. */
static uint64_t deadline_in(struct ward *ward, uint32_t ms)
{
    int calm_ms = pause_enforce(&ward->pause);
    return clock_now_ms() + (calm_ms < 0 ? ms : MIN(ms, (uint32_t)calm_ms));
}

/*
 * Slurm signals only its tasks at some sites, and all their descendants at others. There a second
 * copy would cut short a worker's checkpoint. We can tell which it is by getting one ourselves.
 */
static bool sender_reached_all(struct ward *ward, const struct order *order)
{
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, order->signal);
    siginfo_t copy;
    struct timespec patience = clock_timespec(clock_left_ms(deadline_in(ward, OWN_COPY_MS)));
    return process_is_slurms(order->sender) && sigtimedwait(&awaited, &copy, &patience) > 0 &&
           copy.si_pid == order->sender;
}

static void pass_on(struct ward *ward, const struct order *order)
{
    bool terminating = order->kind == ORDER_TERMINATE;
    int signal = sender_reached_all(ward, order) ? 0 : order->signal;
    uint64_t deadline_ms = deadline_in(ward, SCRIPTS_MS);
    struct processes descendants = process_descendants();
    if (descendants.count == 0) {
        signal_groups(ward, signal); /* Without /proc, a wrapper's children can't be told apart. */
    }
    struct pids warned = {0};
    struct pids *recipients = terminating ? &ward->asked : &warned;
    size_t first = recipients->count;
    for (uint32_t i = 0; i < ward->launch->processes && descendants.count > 0; i++) {
        if (ward->workers[i].pid != 0) {
            recipients_add(recipients, &descendants, ward->workers[i].pid, order->signal,
                           terminating, deadline_ms);
        }
    }
    for (size_t i = first; i < recipients->count; i++) {
        kill(recipients->items[i], signal);
    }
    free(warned.items);
    free(descendants.items);
}

/* An orphan may be a trainer that is saving, so its own helpers wait until they are orphans too. */
static void sweep(struct ward *ward)
{
    uint64_t deadline_ms = deadline_in(ward, SCRIPTS_MS);
    struct processes descendants = process_descendants();
    struct pids recipients = {0};
    pid_t self = getpid();
    for (size_t i = 0; i < descendants.count; i++) {
        const struct process *each = &descendants.items[i];
        if (each->parent == self && !pids_hold(&ward->asked, each->pid)) {
            recipients_add(&recipients, &descendants, each->pid, SIGTERM, true, deadline_ms);
        }
    }
    for (size_t i = 0; i < recipients.count; i++) {
        if (!pids_hold(&ward->asked, recipients.items[i])) {
            pids_add(&ward->asked, recipients.items[i]);
            kill(recipients.items[i], SIGTERM);
            kill(recipients.items[i], waking_signal(ward));
        }
    }
    free(recipients.items);
    free(descendants.items);
}

static void tell(struct ward *ward, struct news news)
{
    outbox_send(&ward->news, &news, sizeof news, NO_STREAMS);
}

static void hear_births(struct ward *ward)
{
    for (struct news news; read(ward->births[0], &news, sizeof news) == sizeof news;) {
        struct child *worker = &ward->workers[news.local_rank];
        if (worker->pid == news.pid && news.kind == NEWS_SPAWNED) {
            tell(ward, news);
        } else if (worker->pid == news.pid) {
            worker->mishap = news.mishap;
        }
    }
}

static void note_change(struct ward *ward, uint32_t local_rank, int status)
{
    struct child *worker = &ward->workers[local_rank];
    bool ended = WIFEXITED(status) || WIFSIGNALED(status);
    hear_births(ward);
    bool misfired = ended && worker->mishap.step != MISHAP_NONE;
    tell(ward, (struct news){.kind = misfired ? NEWS_MISFIRED : NEWS_CHANGED,
                             .crew = worker->crew,
                             .local_rank = local_rank,
                             .status = status,
                             .mishap = worker->mishap});
    if (ended) {
        *worker = (struct child){0};
    }
}

/* Standbys are children too, but stay in our session. Only we can make a child vanish. */
static bool has_more_than_standbys(const struct ward *ward)
{
    bool found = standbys_owe_workers(ward->standbys);
    for (uint32_t i = 0; i < ward->launch->processes; i++) {
        found |= ward->workers[i].pid != 0;
    }
    struct processes descendants = found ? (struct processes){0} : process_descendants();
    free(descendants.items);
    return found || descendants.count > 0;
}

/* Returns whether any process is left. */
static bool reap(struct ward *ward)
{
    int status = 0;
    pid_t pid = 0;
    while ((pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0) {
        standbys_note_change(ward->standbys, pid, status);
        for (uint32_t i = 0; i < ward->launch->processes; i++) {
            if (ward->workers[i].pid == pid) {
                note_change(ward, i, status);
            }
        }
    }
    if (pid == 0 && ward->killing) {
        /* Each death brings us back here, to catch what was forked in the meantime. */
        signal_groups(ward, SIGKILL);
        process_kill_descendants();
    } else if (pid == 0 && ward->sweeping) {
        sweep(ward);
    }
    return pid == 0 && (ward->standbys == NULL || has_more_than_standbys(ward));
}

/* Other signals act meanwhile as they would on the worker. */
static void await_release(const struct launch *launch)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, RELEASE_SIGNAL);
    worker_reset_signals(launch);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    while (sigwaitinfo(&signals, NULL) < 0) {
    }
    sigprocmask(SIG_UNBLOCK, &signals, NULL);
}

/* In the child, which alone waits for the log folder and the exec. */
static _Noreturn void become_worker(const struct ward *ward, const struct assignment *assignment,
                                    struct streams streams, struct news news)
{
    close(ward->orders);
    close(ward->news.fd);
    setsid(); /* From here on, a pause finds it. */
    news.kind = NEWS_SPAWNED;
    news.pid = getpid();
    file_write_all(ward->births[1], (const char *)&news, sizeof news);
    await_release(ward->launch);
    news.kind = NEWS_MISFIRED;
    news.mishap = worker_exec(ward->launch, assignment, streams);
    file_write_all(ward->births[1], (const char *)&news, sizeof news);
    _exit(EXIT_CANNOT_RUN);
}

static void spawn_cold(void *owner, const struct assignment *assignment, struct streams streams)
{
    struct ward *ward = owner;
    struct news news = {.crew = assignment->crew, .local_rank = assignment->local_rank};
    errno = EMFILE; /* If the streams did not arrive. */
    pid_t pid = streams.errors >= 0 ? process_fork() : -1;
    if (pid == 0) {
        become_worker(ward, assignment, streams, news);
    }
    if (pid < 0) {
        news.kind = NEWS_MISFIRED;
        news.mishap = (struct mishap){MISHAP_EXEC, errno};
        tell(ward, news);
        kill(getpid(), SIGCHLD); /* To see whether anybody is left. */
    }
    streams_close(streams);
    ward->workers[assignment->local_rank] =
        (struct child){.pid = MAX(pid, 0), .crew = assignment->crew, .held = pid > 0};
}

static void adopt(void *owner, const struct assignment *assignment, pid_t pid)
{
    struct ward *ward = owner;
    ward->workers[assignment->local_rank] =
        (struct child){.pid = pid, .crew = assignment->crew, .held = true};
    tell(ward, (struct news){.kind = NEWS_SPAWNED,
                             .crew = assignment->crew,
                             .local_rank = assignment->local_rank,
                             .pid = pid});
}

static void spawn(struct ward *ward, const struct assignment *assignment, struct streams streams)
{
    if (ward->standbys != NULL) {
        standbys_spawn(ward->standbys, assignment, streams);
    } else {
        spawn_cold(ward, assignment, streams);
    }
    ward->crew = assignment->crew;
    ward->releasing = ward->sweeping = ward->killing = false;
    ward->asked.count = 0;
}

static void release(struct ward *ward)
{
    ward->releasing = false;
    for (uint32_t i = 0; i < ward->launch->processes; i++) {
        if (ward->workers[i].held) {
            ward->workers[i].held = false;
            kill(ward->workers[i].pid, RELEASE_SIGNAL);
        }
    }
}

static void obey(struct ward *ward, struct order order, struct streams streams)
{
    switch (order.kind) {
    case ORDER_SPAWN:
        spawn(ward, &order.assignment, streams);
        break;
    case ORDER_RELEASE:
        ward->releasing = true;
        break;
    case ORDER_FORWARD:
        pass_on(ward, &order);
        break;
    case ORDER_TERMINATE:
        pass_on(ward, &order);
        signal_groups(ward, waking_signal(ward));
        break;
    case ORDER_SWEEP:
        ward->sweeping = true;
        sweep(ward);
        break;
    case ORDER_KILL:
        ward->killing = true;
        kill(getpid(), SIGCHLD);
        break;
    case ORDER_PERMIT:
        ward->pause.until_ms = order.until_ms;
        break;
    }
}

/* Whether the backlog ends with an order that no permit may overtake, or is full. */
static bool is_pressed(const struct ward *ward)
{
    if (ward->backlog_count == 0) {
        return false;
    }
    const struct order *last = &ward->backlog[ward->backlog_count - 1].order;
    return ward->backlog_count == LENGTH(ward->backlog) ||
           (last->kind != ORDER_SPAWN && last->kind != ORDER_RELEASE);
}

/* Returns false once the launcher is gone. */
static bool take_order(struct ward *ward)
{
    struct pending next;
    if (!outbox_receive(ward->orders, &next.order, sizeof next.order, &next.streams)) {
        return false;
    }
    if (next.order.kind == ORDER_PERMIT) {
        obey(ward, next.order, next.streams);
    } else {
        ward->backlog[ward->backlog_count++] = next;
    }
    return true;
}

static void work_off_backlog(struct ward *ward)
{
    while (ward->backlog_count > 0 && !standbys_owe_workers(ward->standbys)) {
        struct pending first = ward->backlog[0];
        memmove(ward->backlog, ward->backlog + 1, --ward->backlog_count * sizeof first);
        obey(ward, first.order, first.streams);
    }
    if (is_pressed(ward)) {
        standbys_hurry(ward->standbys);
    }
}

static void await_child(const struct ward *ward)
{
    struct signalfd_siginfo info;
    (void)!read(ward->children, &info, sizeof info);
}

static void serve(struct ward *ward)
{
    for (;;) {
        work_off_backlog(ward);
        if (ward->releasing && !ward->killing && !pause_is_on(&ward->pause)) {
            release(ward);
        }
        struct pollfd sources[] = {
            {.fd = ward->children, .events = POLLIN},
            {.fd = is_pressed(ward) ? -1 : ward->orders, .events = POLLIN},
            {.fd = ward->births[0], .events = POLLIN},
            {.fd = standbys_fd(ward->standbys), .events = POLLIN},
            {.fd = outbox_flush(&ward->news) ? -1 : ward->news.fd, .events = POLLOUT}};
        if (poll(sources, LENGTH(sources), pause_enforce(&ward->pause)) < 0) {
            continue;
        }
        hear_births(ward);
        standbys_hear(ward->standbys);
        if (sources[0].revents != 0) {
            await_child(ward);
            if (!reap(ward)) {
                tell(ward, (struct news){.kind = NEWS_EMPTIED, .crew = ward->crew});
            }
        }
        if (sources[1].revents != 0 && !take_order(ward)) {
            return;
        }
    }
}

static _Noreturn void keep(const struct launch *launch, int orders, int news, int warmth)
{
    /* Signals meant for the launcher, its process group or its name must not end the keeper. */
    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    setsid();
    prctl(PR_SET_NAME, "muster-keeper");
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    struct ward ward = {.launch = launch,
                        .orders = orders,
                        .pause.until_ms = UINT64_MAX,
                        .children = signalfd(-1, &signals, SFD_CLOEXEC)};
    outbox_init(&ward.news, news);
    if (ward.children >= 0 && pipe2(ward.births, O_CLOEXEC | O_NONBLOCK) == 0) {
        static const struct standbys_handlers HANDLERS = {adopt, spawn_cold};
        ward.standbys = launch->is_warm ? standbys_new(launch, warmth, &HANDLERS, &ward) : NULL;
        serve(&ward);
        standbys_free(ward.standbys);
        ward.standbys = NULL;
        ward.killing = true;
        while (reap(&ward)) {
            await_child(&ward);
        }
    }
    logs_remove_scratch(&launch->logs);
    _exit(0);
}

/* ---- In the launcher ---- */

struct keeper {
    pid_t pid;
    struct outbox orders;
    int news;
    struct warmth warmth;
    uint32_t crew; /* News of an earlier one is for nobody. */
    struct event readable, writable;
    const struct keeper_handlers *handlers;
    void *owner;
};

struct keeper *keeper_new(const struct launch *launch, struct text *why)
{
    int orders[2] = {-1, -1};
    int news[2] = {-1, -1};
    int warmth[2] = {-1, -1};
    struct keeper *keeper = malloc(sizeof *keeper);
    bool ready = keeper != NULL &&
                 (!launch->is_warm || pipe2(warmth, O_CLOEXEC | O_NONBLOCK) == 0) &&
                 socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, news) == 0 &&
                 socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, orders) == 0;
    pid_t pid = ready ? fork() : -1;
    if (pid == 0) {
        close(orders[0]);
        close(news[0]);
        close(warmth[0]);
        keep(launch, orders[1], news[1], warmth[1]);
    }
    int error = errno;
    close(orders[1]);
    close(news[1]);
    close(warmth[1]);
    if (pid < 0) {
        close(orders[0]);
        close(news[0]);
        close(warmth[0]);
        free(keeper);
        text_fail(why, "cannot start a process (%s)", strerror(error));
        return NULL;
    }
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    *keeper = (struct keeper){.pid = pid, .news = news[0], .warmth.fd = warmth[0]};
    outbox_init(&keeper->orders, orders[0]);
    return keeper;
}

/* What a killed keeper had is the launcher's now. */
static void bury(struct keeper *keeper)
{
    int status = 0;
    if (keeper->pid == 0) {
        return;
    }
    waitpid(keeper->pid, &status, 0);
    keeper->pid = 0;
    while (status != 0 && process_kill_descendants() > 0) {
        waitpid(-1, NULL, 0);
    }
}

void keeper_free(struct keeper *keeper)
{
    if (keeper == NULL) {
        return;
    }
    keeper_watch(keeper, NULL, NULL, NULL);
    outbox_close(&keeper->orders);
    if (poll(&(struct pollfd){.fd = keeper->news}, 1, PARTING_MS) > 0) {
        bury(keeper);
    }
    close(keeper->news);
    close(keeper->warmth.fd);
    free(keeper);
}

static void on_news(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct keeper *keeper = argument;
    struct news news;
    if (read(fd, &news, sizeof news) != sizeof news) {
        event_del(&keeper->readable);
        bury(keeper);
        keeper->handlers->lost(keeper->owner);
        return;
    }
    if (news.crew != keeper->crew) {
        return;
    }
    switch (news.kind) {
    case NEWS_SPAWNED:
        keeper->handlers->spawned(keeper->owner, news.local_rank, news.pid);
        break;
    case NEWS_MISFIRED:
        keeper->handlers->misfired(keeper->owner, news.local_rank, news.mishap);
        break;
    case NEWS_CHANGED:
        keeper->handlers->changed(keeper->owner, news.local_rank, news.status);
        break;
    case NEWS_EMPTIED:
        keeper->handlers->emptied(keeper->owner);
        break;
    }
}

/* While nobody watches there are no workers, so orders can wait for the next. */
static void flush_orders(struct keeper *keeper)
{
    if (!outbox_flush(&keeper->orders) && keeper->handlers != NULL) {
        event_add(&keeper->writable, NULL);
    }
}

static void on_writable(evutil_socket_t fd, short what, void *keeper)
{
    (void)fd;
    (void)what;
    flush_orders(keeper);
}

void keeper_watch(struct keeper *keeper, struct event_base *base,
                  const struct keeper_handlers *handlers, void *owner)
{
    if (keeper->handlers != NULL) {
        event_del(&keeper->readable);
        event_del(&keeper->writable);
    }
    keeper->handlers = handlers;
    keeper->owner = owner;
    if (handlers != NULL) {
        event_assign(&keeper->readable, base, keeper->news, EV_READ | EV_PERSIST, on_news, keeper);
        event_assign(&keeper->writable, base, keeper->orders.fd, EV_WRITE, on_writable, keeper);
        event_add(&keeper->readable, NULL);
        flush_orders(keeper);
    }
}

static void give_with(struct keeper *keeper, const struct order *order, struct streams streams)
{
    outbox_send(&keeper->orders, order, sizeof *order, streams);
    flush_orders(keeper);
}

static void give(struct keeper *keeper, const struct order *order)
{
    give_with(keeper, order, NO_STREAMS);
}

void keeper_spawn(struct keeper *keeper, const struct assignment *assignment,
                  struct streams streams)
{
    keeper->crew = assignment->crew;
    give_with(keeper, &(struct order){.kind = ORDER_SPAWN, .assignment = *assignment}, streams);
}

void keeper_release(struct keeper *keeper)
{
    give(keeper, &(struct order){.kind = ORDER_RELEASE});
}

void keeper_forward(struct keeper *keeper, int signal, pid_t sender)
{
    give(keeper, &(struct order){.kind = ORDER_FORWARD, .signal = signal, .sender = sender});
}

void keeper_terminate(struct keeper *keeper, int signal, pid_t sender)
{
    give(keeper, &(struct order){.kind = ORDER_TERMINATE, .signal = signal, .sender = sender});
}

void keeper_sweep(struct keeper *keeper)
{
    give(keeper, &(struct order){.kind = ORDER_SWEEP});
}

void keeper_kill(struct keeper *keeper)
{
    give(keeper, &(struct order){.kind = ORDER_KILL});
}

void keeper_permit(struct keeper *keeper, uint64_t until_ms)
{
    give(keeper, &(struct order){.kind = ORDER_PERMIT, .until_ms = until_ms});
}

void keeper_watch_warmth(struct keeper *keeper, struct event_base *base, struct event *changed)
{
    warmth_watch(&keeper->warmth, base, changed);
}

bool keeper_is_warm(const struct keeper *keeper)
{
    return keeper->warmth.is_warm;
}

bool keeper_has_died(const struct keeper *keeper)
{
    struct pollfd news = {.fd = keeper->news};
    return poll(&news, 1, 0) > 0;
}

void keeper_reap_orphans(const struct keeper *keeper, pid_t store)
{
    for (;;) {
        siginfo_t child = {0};
        waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT);
        if (child.si_pid == 0 || child.si_pid == keeper->pid || child.si_pid == store) {
            return;
        }
        waitpid(child.si_pid, NULL, 0);
    }
}
