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

#include "run/process.h"
#include "run/workers/pause.h"
#include "run/workers/recipients.h"

enum {
    NOBODY_LEFT = -1,
    OWN_COPY_NS = 250 * 1000 * 1000,
    PARTING_MS = 1000 /* A killed process may be stuck in a driver for much longer. */
};

struct order {
    enum {
        ORDER_SPAWN, /* Comes with two descriptors. Answered with a pid, or a negated errno. */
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

/* Small enough that a pipe holds all that MOST_PROCESSES workers cause while they start. */
struct news {
    int local_rank; /* Or NOBODY_LEFT. */
    int status;
};

union descriptors {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int[2]))];
};

/* ---- In the keeper ---- */

struct ward {
    const struct launch *launch;
    int orders, news, children;
    bool sweeping, killing;
    pid_t running[MOST_PROCESSES]; /* By local rank; 0 once reaped. */
    struct pids asked;             /* The processes that have been asked to end. */
    struct pause pause;
};

/* A stopped process must go on to act on a signal, but not while it has no permit to run. */
static int waking_signal(const struct ward *ward)
{
    return pause_is_on(&ward->pause) ? 0 : SIGCONT;
}

static void signal_groups(const struct ward *ward, int signal)
{
    for (uint32_t i = 0; i < ward->launch->processes; i++) {
        if (ward->running[i] != 0) {
            kill(-ward->running[i], signal);
        }
    }
}

/*
 * Slurm signals only its tasks at some sites, and all their descendants at others. There a second
 * copy would cut short a worker's checkpoint. We can tell which it is by getting one ourselves.
 */
static bool sender_reached_all(const struct order *order)
{
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, order->signal);
    siginfo_t copy;
    return process_is_slurms(order->sender) &&
           sigtimedwait(&awaited, &copy, &(struct timespec){0, OWN_COPY_NS}) > 0 &&
           copy.si_pid == order->sender;
}

static void pass_on(struct ward *ward, const struct order *order)
{
    bool terminating = order->kind == ORDER_TERMINATE;
    int signal = sender_reached_all(order) ? 0 : order->signal;
    struct processes descendants = process_descendants();
    if (descendants.count == 0) {
        signal_groups(ward, signal); /* Without /proc, a wrapper's children can't be told apart. */
    }
    struct pids warned = {0};
    struct pids *recipients = terminating ? &ward->asked : &warned;
    size_t first = recipients->count;
    for (uint32_t i = 0; i < ward->launch->processes && descendants.count > 0; i++) {
        if (ward->running[i] != 0) {
            recipients_add(recipients, &descendants, ward->running[i], order->signal, terminating);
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
    struct processes descendants = process_descendants();
    struct pids recipients = {0};
    pid_t self = getpid();
    for (size_t i = 0; i < descendants.count; i++) {
        const struct process *each = &descendants.items[i];
        if (each->parent == self && !pids_hold(&ward->asked, each->pid)) {
            recipients_add(&recipients, &descendants, each->pid, SIGTERM, true);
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

static void tell(const struct ward *ward, int local_rank, int status)
{
    /* This fails only once the launcher is gone, which its socket will show. */
    (void)!write(ward->news, &(struct news){local_rank, status}, sizeof(struct news));
}

/* Returns whether any process is left. */
static bool reap(struct ward *ward)
{
    int status = 0;
    pid_t pid = 0;
    while ((pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0) {
        for (uint32_t i = 0; i < ward->launch->processes; i++) {
            if (ward->running[i] == pid) {
                ward->running[i] = WIFEXITED(status) || WIFSIGNALED(status) ? 0 : pid;
                tell(ward, (int)i, status);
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
    return pid == 0;
}

static void spawn(struct ward *ward, const struct assignment *assignment, const int fds[2])
{
    pid_t pid = worker_start(ward->launch, assignment, fds);
    pid_t answer = pid > 0 ? pid : -errno;
    ward->sweeping = ward->killing = false;
    ward->asked.count = 0;
    ward->running[assignment->local_rank] = MAX(pid, 0);
    close(fds[0]);
    close(fds[1]);
    send(ward->orders, &answer, sizeof answer, MSG_NOSIGNAL);
}

/* Returns false once the launcher is gone. */
static bool obey(struct ward *ward)
{
    struct order order;
    union descriptors control = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&order, sizeof order},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    if (recvmsg(ward->orders, &message, MSG_CMSG_CLOEXEC) != sizeof order) {
        return false;
    }
    int fds[2] = {-1, -1};
    switch (order.kind) {
    case ORDER_SPAWN:
        if (control.header.cmsg_len == CMSG_LEN(sizeof fds)) {
            memcpy(fds, CMSG_DATA(&control.header), sizeof fds);
        }
        spawn(ward, &order.assignment, fds);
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
    return true;
}

static void await_child(const struct ward *ward)
{
    struct signalfd_siginfo info;
    (void)!read(ward->children, &info, sizeof info);
}

static void serve(struct ward *ward)
{
    struct pollfd sources[] = {{.fd = ward->children, .events = POLLIN},
                               {.fd = ward->orders, .events = POLLIN}};
    for (;;) {
        if (poll(sources, LENGTH(sources), pause_enforce(&ward->pause)) < 0) {
            continue;
        }
        if (sources[0].revents != 0) {
            await_child(ward);
            if (!reap(ward)) {
                tell(ward, NOBODY_LEFT, 0);
            }
        }
        if (sources[1].revents != 0 && !obey(ward)) {
            return;
        }
    }
}

static _Noreturn void keep(const struct launch *launch, int orders, int news)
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
                        .news = news,
                        .pause.until_ms = UINT64_MAX,
                        .children = signalfd(-1, &signals, SFD_CLOEXEC)};
    if (ward.children >= 0) {
        serve(&ward);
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
    int orders, news;
    struct event readable;
    const struct keeper_handlers *handlers;
    void *owner;
};

struct keeper *keeper_new(const struct launch *launch, struct text *why)
{
    int orders[2] = {-1, -1};
    int news[2] = {-1, -1};
    struct keeper *keeper = malloc(sizeof *keeper);
    bool ready = keeper != NULL && pipe2(news, O_CLOEXEC) == 0 &&
                 socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, orders) == 0;
    pid_t pid = ready ? fork() : -1;
    if (pid == 0) {
        close(orders[0]);
        close(news[0]);
        keep(launch, orders[1], news[1]);
    }
    int error = errno;
    close(orders[1]);
    close(news[1]);
    if (pid < 0) {
        close(orders[0]);
        close(news[0]);
        free(keeper);
        text_fail(why, "cannot start a process (%s)", strerror(error));
        return NULL;
    }
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    *keeper = (struct keeper){.pid = pid, .orders = orders[0], .news = news[0]};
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
    close(keeper->orders);
    if (poll(&(struct pollfd){.fd = keeper->news}, 1, PARTING_MS) > 0) {
        bury(keeper);
    }
    close(keeper->news);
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
    } else if (news.local_rank == NOBODY_LEFT) {
        keeper->handlers->emptied(keeper->owner);
    } else {
        keeper->handlers->changed(keeper->owner, (uint32_t)news.local_rank, news.status);
    }
}

void keeper_watch(struct keeper *keeper, struct event_base *base,
                  const struct keeper_handlers *handlers, void *owner)
{
    if (keeper->handlers != NULL) {
        event_del(&keeper->readable);
    }
    keeper->handlers = handlers;
    keeper->owner = owner;
    if (handlers != NULL) {
        event_assign(&keeper->readable, base, keeper->news, EV_READ | EV_PERSIST, on_news, keeper);
        event_add(&keeper->readable, NULL);
    }
}

pid_t keeper_spawn(struct keeper *keeper, const struct assignment *assignment, const int fds[2])
{
    struct order order = {.kind = ORDER_SPAWN, .assignment = *assignment};
    union descriptors control = {.space = ""};
    control.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(int[2])), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.header), fds, sizeof(int[2]));
    struct msghdr message = {.msg_iov = &(struct iovec){&order, sizeof order},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    if (sendmsg(keeper->orders, &message, MSG_NOSIGNAL) < 0) {
        return -1;
    }
    pid_t answer = -EPIPE;
    recv(keeper->orders, &answer, sizeof answer, 0);
    if (answer < 0) {
        errno = -answer;
        return -1;
    }
    return answer;
}

static void give(const struct keeper *keeper, const struct order *order)
{
    send(keeper->orders, order, sizeof *order, MSG_NOSIGNAL);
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
