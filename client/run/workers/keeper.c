/* The launcher's handle on the keeper: starts it, sends it requests and dispatches its events. */
#include "run/workers/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "run/os/process.h"
#include "run/spawn/send_queue.h"
#include "run/warm/standby_status.h"
#include "run/workers/keeper_process.h"

enum {
    EXIT_WAIT_MS = 1000 /* A killed process may be stuck in a driver for much longer. */
};

struct keeper {
    pid_t pid;
    struct send_queue requests;
    int events;
    struct standby_status standby_status;
    uint32_t group_id; /* Events of an earlier worker group are dropped. */
    struct event readable, writable;
    const struct keeper_handlers *handlers;
    void *owner;
};

struct keeper *keeper_new(const struct launch *launch, struct text *why)
{
    int requests[2] = {-1, -1};
    int events[2] = {-1, -1};
    int standby_status[2] = {-1, -1};
    struct keeper *keeper = malloc(sizeof *keeper);
    bool ready = keeper != NULL &&
                 (!launch->is_warm || pipe2(standby_status, O_CLOEXEC | O_NONBLOCK) == 0) &&
                 socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, events) == 0 &&
                 socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, requests) == 0;
    pid_t pid = ready ? fork() : -1;
    if (pid == 0) {
        close(requests[0]);
        close(events[0]);
        close(standby_status[0]);
        keeper_process_main(launch, requests[1], events[1], standby_status[1]);
    }
    int error = errno;
    close(requests[1]);
    close(events[1]);
    close(standby_status[1]);
    if (pid < 0) {
        close(requests[0]);
        close(events[0]);
        close(standby_status[0]);
        free(keeper);
        text_fail(why, "cannot start a process (%s)", strerror(error));
        return NULL;
    }
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    *keeper =
        (struct keeper){.pid = pid, .events = events[0], .standby_status.fd = standby_status[0]};
    send_queue_init(&keeper->requests, requests[0]);
    return keeper;
}

/* Reaps the keeper. If it was killed, the launcher has inherited its processes and kills them. */
static void reap_keeper(struct keeper *keeper)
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
    send_queue_close(&keeper->requests);
    if (poll(&(struct pollfd){.fd = keeper->events}, 1, EXIT_WAIT_MS) > 0) {
        reap_keeper(keeper);
    }
    close(keeper->events);
    close(keeper->standby_status.fd);
    free(keeper);
}

static void on_event(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct keeper *keeper = argument;
    struct keeper_event event;
    if (read(fd, &event, sizeof event) != sizeof event) {
        event_del(&keeper->readable);
        reap_keeper(keeper);
        keeper->handlers->lost(keeper->owner);
        return;
    }
    if (event.group_id != keeper->group_id) {
        return;
    }
    switch (event.kind) {
    case KEEPER_SPAWNED:
        keeper->handlers->spawned(keeper->owner, event.local_rank, event.pid);
        break;
    case KEEPER_START_FAILED:
        keeper->handlers->start_failed(keeper->owner, event.local_rank, event.start_error);
        break;
    case KEEPER_CHANGED:
        keeper->handlers->changed(keeper->owner, event.local_rank, event.status);
        break;
    case KEEPER_ALL_EXITED:
        keeper->handlers->all_exited(keeper->owner);
        break;
    }
}

/* While nobody watches there are no workers, so queued requests can wait for the next watcher. */
static void flush_requests(struct keeper *keeper)
{
    if (!send_queue_flush(&keeper->requests) && keeper->handlers != NULL) {
        event_add(&keeper->writable, NULL);
    }
}

static void on_writable(evutil_socket_t fd, short what, void *keeper)
{
    (void)fd;
    (void)what;
    flush_requests(keeper);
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
        event_assign(&keeper->readable, base, keeper->events, EV_READ | EV_PERSIST, on_event,
                     keeper);
        event_assign(&keeper->writable, base, keeper->requests.fd, EV_WRITE, on_writable, keeper);
        event_add(&keeper->readable, NULL);
        flush_requests(keeper);
    }
}

static void send_with_streams(struct keeper *keeper, const struct keeper_request *request,
                              struct streams streams)
{
    send_queue_send(&keeper->requests, request, sizeof *request, streams);
    flush_requests(keeper);
}

static void send_request(struct keeper *keeper, const struct keeper_request *request)
{
    send_with_streams(keeper, request, NO_STREAMS);
}

void keeper_spawn(struct keeper *keeper, const struct assignment *assignment,
                  struct streams streams)
{
    keeper->group_id = assignment->group_id;
    send_with_streams(
        keeper, &(struct keeper_request){.kind = KEEPER_SPAWN, .assignment = *assignment}, streams);
}

void keeper_release(struct keeper *keeper)
{
    send_request(keeper, &(struct keeper_request){.kind = KEEPER_RELEASE});
}

void keeper_forward(struct keeper *keeper, int signal, pid_t sender)
{
    send_request(keeper, &(struct keeper_request){
                             .kind = KEEPER_FORWARD, .signal = signal, .sender = sender});
}

void keeper_terminate(struct keeper *keeper, int signal, pid_t sender)
{
    send_request(keeper, &(struct keeper_request){
                             .kind = KEEPER_TERMINATE, .signal = signal, .sender = sender});
}

void keeper_terminate_orphans(struct keeper *keeper)
{
    send_request(keeper, &(struct keeper_request){.kind = KEEPER_TERMINATE_ORPHANS});
}

void keeper_kill(struct keeper *keeper)
{
    send_request(keeper, &(struct keeper_request){.kind = KEEPER_KILL});
}

void keeper_run_until(struct keeper *keeper, uint64_t until_ms)
{
    send_request(keeper, &(struct keeper_request){.kind = KEEPER_RUN_UNTIL, .until_ms = until_ms});
}

void keeper_watch_standbys(struct keeper *keeper, struct event_base *base, struct event *changed)
{
    standby_status_watch(&keeper->standby_status, base, changed);
}

bool keeper_is_warm(const struct keeper *keeper)
{
    return keeper->standby_status.is_warm;
}

bool keeper_has_died(const struct keeper *keeper)
{
    return poll(&(struct pollfd){.fd = keeper->events}, 1, 0) > 0;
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
