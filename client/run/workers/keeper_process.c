/* The muster-keeper process: forks, signals, pauses and reaps the workers for the launcher. */
#include "run/workers/keeper_process.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "run/os/process.h"
#include "run/spawn/send_queue.h"
#include "run/warm/standbys.h"
#include "run/workers/pause.h"
#include "run/workers/signal_targets.h"

enum {
    OWN_COPY_MS = 250, /* How long to wait for our own copy of a signal from Slurm. */
    SCRIPTS_MS = 2000, /* How long reading the scripts of all wrappers may take. */
};

struct keeper_child {
    pid_t pid; /* 0 once reaped. */
    uint32_t group_id;
    bool held; /* It has yet to be released. */
    struct start_error start_error;
};

struct queued_request {
    struct keeper_request request;
    struct streams streams;
};

struct keeper_process {
    const struct launch *launch;
    int requests, children;
    int startup_pipe[2]; /* Carries the events of workers that have not yet run their program. */
    struct send_queue events;
    uint32_t group_id;
    bool releasing, terminating_orphans, killing;
    struct keeper_child workers[MOST_PROCESSES]; /* By local rank. */
    struct pids asked;                           /* The processes that have been asked to end. */
    struct pids abandoned; /* Those of earlier groups that have outlived SIGKILL. */
    struct pause pause;
    struct standbys *standbys; /* NULL unless the launch is warm. */
    /* Requests wait here during a standby's handover, which they would otherwise spoil. */
    struct queued_request backlog[MOST_PROCESSES + 1];
    size_t backlog_count;
};

/* ---- Signalling ---- */

/* A stopped process must be continued to act on a signal, but not while the workers are paused. */
static int waking_signal(const struct keeper_process *keeper)
{
    return pause_is_on(&keeper->pause) ? 0 : SIGCONT;
}

static void signal_groups(const struct keeper_process *keeper, int signal)
{
    for (uint32_t i = 0; i < keeper->launch->processes; i++) {
        pid_t pid = keeper->workers[i].pid;
        if (pid != 0 && kill(-pid, signal) != 0) {
            kill(pid, signal); /* It has not called setsid() yet. */
        }
    }
}

/* Returns the end of a wait of `ms`, cut short if the workers must be paused before that. */
static uint64_t deadline_in(struct keeper_process *keeper, uint32_t ms)
{
    int calm_ms = pause_enforce(&keeper->pause);
    return clock_now_ms() + (calm_ms < 0 ? ms : MIN(ms, (uint32_t)calm_ms));
}

/*
 * Slurm signals only its tasks at some sites, and all their descendants at others. There a second
 * copy would cut short a worker's checkpoint. We can tell which it is by getting one ourselves.
 */
static bool sender_reached_all(struct keeper_process *keeper, const struct keeper_request *request)
{
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, request->signal);
    siginfo_t copy;
    struct timespec patience = clock_timespec(clock_left_ms(deadline_in(keeper, OWN_COPY_MS)));
    return process_is_slurms(request->sender) && sigtimedwait(&awaited, &copy, &patience) > 0 &&
           copy.si_pid == request->sender;
}

static void signal_workers(struct keeper_process *keeper, const struct keeper_request *request)
{
    bool terminating = request->kind == KEEPER_TERMINATE;
    int signal = sender_reached_all(keeper, request) ? 0 : request->signal;
    uint64_t deadline_ms = deadline_in(keeper, SCRIPTS_MS);
    struct processes descendants = process_descendants();
    if (descendants.count == 0) {
        signal_groups(keeper,
                      signal); /* Without /proc, a wrapper's children can't be told apart. */
    }
    struct pids warned = {0};
    struct pids *targets = terminating ? &keeper->asked : &warned;
    size_t first = targets->count;
    for (uint32_t i = 0; i < keeper->launch->processes && descendants.count > 0; i++) {
        if (keeper->workers[i].pid != 0) {
            signal_targets_add(targets, &descendants, keeper->workers[i].pid, request->signal,
                               terminating, deadline_ms);
        }
    }
    for (size_t i = first; i < targets->count; i++) {
        kill(targets->items[i], signal);
    }
    free(warned.items);
    free(descendants.items);
}

/*
 * Signals only direct children. An orphan may be a trainer that is saving, so its own helpers are
 * left alone until they are orphans too.
 */
static void terminate_orphans(struct keeper_process *keeper)
{
    uint64_t deadline_ms = deadline_in(keeper, SCRIPTS_MS);
    struct processes descendants = process_descendants();
    struct pids targets = {0};
    pid_t self = getpid();
    for (size_t i = 0; i < descendants.count; i++) {
        const struct process *each = &descendants.items[i];
        if (each->parent == self && !pids_hold(&keeper->asked, each->pid)) {
            signal_targets_add(&targets, &descendants, each->pid, SIGTERM, true, deadline_ms);
        }
    }
    for (size_t i = 0; i < targets.count; i++) {
        if (!pids_hold(&keeper->asked, targets.items[i])) {
            pids_add(&keeper->asked, targets.items[i]);
            kill(targets.items[i], SIGTERM);
            kill(targets.items[i], waking_signal(keeper));
        }
    }
    free(targets.items);
    free(descendants.items);
}

/* ---- Reaping ---- */

static void send_event(struct keeper_process *keeper, struct keeper_event event)
{
    send_queue_send(&keeper->events, &event, sizeof event, NO_STREAMS);
}

static void read_startup_events(struct keeper_process *keeper)
{
    for (struct keeper_event event;
         read(keeper->startup_pipe[0], &event, sizeof event) == sizeof event;) {
        struct keeper_child *worker = &keeper->workers[event.local_rank];
        if (worker->pid == event.pid && event.kind == KEEPER_SPAWNED) {
            send_event(keeper, event);
        } else if (worker->pid == event.pid) {
            worker->start_error = event.start_error;
        }
    }
}

static void note_change(struct keeper_process *keeper, uint32_t local_rank, int status)
{
    struct keeper_child *worker = &keeper->workers[local_rank];
    bool ended = WIFEXITED(status) || WIFSIGNALED(status);
    read_startup_events(keeper);
    bool start_failed = ended && worker->start_error.step != START_OK;
    send_event(keeper,
               (struct keeper_event){.kind = start_failed ? KEEPER_START_FAILED : KEEPER_CHANGED,
                                     .group_id = worker->group_id,
                                     .local_rank = local_rank,
                                     .status = status,
                                     .start_error = worker->start_error});
    if (ended) {
        *worker = (struct keeper_child){0};
    }
}

/* Leaves out the abandoned, and the standbys, which are children too but stay in our session. */
static bool has_workers_or_their_children(const struct keeper_process *keeper)
{
    bool found = standbys_are_starting_workers(keeper->standbys);
    for (uint32_t i = 0; i < keeper->launch->processes; i++) {
        found |= keeper->workers[i].pid != 0;
    }
    struct processes descendants = found ? (struct processes){0} : process_descendants();
    for (size_t i = 0; i < descendants.count; i++) {
        found |= !pids_hold(&keeper->abandoned, descendants.items[i].pid);
    }
    free(descendants.items);
    return found;
}

/* The launcher has gone on, so no later group is to wait for what is left of the killed one. */
static void abandon_killed(struct keeper_process *keeper)
{
    struct processes descendants = process_descendants();
    keeper->abandoned.count = 0;
    for (size_t i = 0; i < descendants.count; i++) {
        pids_add(&keeper->abandoned, descendants.items[i].pid);
    }
    free(descendants.items);
    memset(keeper->workers, 0, sizeof keeper->workers);
}

/* Returns whether any process is left. */
static bool reap(struct keeper_process *keeper)
{
    int status = 0;
    pid_t pid = 0;
    while ((pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0) {
        standbys_note_change(keeper->standbys, pid, status);
        for (uint32_t i = 0; i < keeper->launch->processes; i++) {
            if (keeper->workers[i].pid == pid) {
                note_change(keeper, i, status);
            }
        }
    }
    if (pid == 0 && keeper->killing) {
        /* Each death brings us back here, to catch what was forked in the meantime. */
        signal_groups(keeper, SIGKILL);
        process_kill_descendants();
    } else if (pid == 0 && keeper->terminating_orphans) {
        terminate_orphans(keeper);
    }
    bool every_child_counts = keeper->standbys == NULL && keeper->abandoned.count == 0;
    return pid == 0 && (every_child_counts || has_workers_or_their_children(keeper));
}

/* ---- Spawning ---- */

/* Waits for RELEASE_SIGNAL. Other signals act meanwhile as they would on the worker. */
static void await_release(const struct launch *launch)
{
    sigset_t signals = worker_reset_signals(launch);
    while (sigwaitinfo(&signals, NULL) < 0) {
    }
    sigprocmask(SIG_UNBLOCK, &signals, NULL);
}

/* Runs in the child, so that only the child waits for the log folder and the exec. */
static _Noreturn void become_worker(const struct keeper_process *keeper,
                                    const struct assignment *assignment, struct streams streams,
                                    struct keeper_event event)
{
    close(keeper->requests);
    close(keeper->events.fd);
    setsid(); /* From here on, pause_enforce() finds it. */
    event.kind = KEEPER_SPAWNED;
    event.pid = getpid();
    file_write_all(keeper->startup_pipe[1], (const char *)&event, sizeof event);
    await_release(keeper->launch);
    event.kind = KEEPER_START_FAILED;
    event.start_error = worker_exec(keeper->launch, assignment, streams);
    file_write_all(keeper->startup_pipe[1], (const char *)&event, sizeof event);
    _exit(EXIT_CANNOT_RUN);
}

static void spawn_cold(void *owner, const struct assignment *assignment, struct streams streams)
{
    struct keeper_process *keeper = owner;
    struct keeper_event event = {.group_id = assignment->group_id,
                                 .local_rank = assignment->local_rank};
    errno = EMFILE; /* This is the error if the streams did not arrive. */
    pid_t pid = streams.errors >= 0 ? process_fork() : -1;
    if (pid == 0) {
        become_worker(keeper, assignment, streams, event);
    }
    if (pid < 0) {
        event.kind = KEEPER_START_FAILED;
        event.start_error = (struct start_error){START_EXEC_FAILED, errno};
        send_event(keeper, event);
        kill(getpid(), SIGCHLD); /* Makes the loop check whether any process is left. */
    }
    streams_close(streams);
    keeper->workers[assignment->local_rank] = (struct keeper_child){
        .pid = MAX(pid, 0), .group_id = assignment->group_id, .held = pid > 0};
}

static void adopt(void *owner, const struct assignment *assignment, pid_t pid)
{
    struct keeper_process *keeper = owner;
    keeper->workers[assignment->local_rank] =
        (struct keeper_child){.pid = pid, .group_id = assignment->group_id, .held = true};
    send_event(keeper, (struct keeper_event){.kind = KEEPER_SPAWNED,
                                             .group_id = assignment->group_id,
                                             .local_rank = assignment->local_rank,
                                             .pid = pid});
}

static void spawn(struct keeper_process *keeper, const struct assignment *assignment,
                  struct streams streams)
{
    if (keeper->killing) {
        abandon_killed(keeper);
    }
    if (keeper->standbys != NULL) {
        standbys_spawn(keeper->standbys, assignment, streams);
    } else {
        spawn_cold(keeper, assignment, streams);
    }
    keeper->group_id = assignment->group_id;
    keeper->releasing = keeper->terminating_orphans = keeper->killing = false;
    keeper->asked.count = 0;
}

static void release(struct keeper_process *keeper)
{
    keeper->releasing = false;
    for (uint32_t i = 0; i < keeper->launch->processes; i++) {
        if (keeper->workers[i].held) {
            keeper->workers[i].held = false;
            kill(keeper->workers[i].pid, RELEASE_SIGNAL);
        }
    }
}

/* ---- Requests ---- */

static void execute(struct keeper_process *keeper, struct keeper_request request,
                    struct streams streams)
{
    switch (request.kind) {
    case KEEPER_SPAWN:
        spawn(keeper, &request.assignment, streams);
        break;
    case KEEPER_RELEASE:
        keeper->releasing = true;
        break;
    case KEEPER_FORWARD:
        signal_workers(keeper, &request);
        break;
    case KEEPER_TERMINATE:
        signal_workers(keeper, &request);
        signal_groups(keeper, waking_signal(keeper));
        break;
    case KEEPER_TERMINATE_ORPHANS:
        keeper->terminating_orphans = true;
        terminate_orphans(keeper);
        break;
    case KEEPER_KILL:
        keeper->killing = true;
        kill(getpid(), SIGCHLD);
        break;
    case KEEPER_RUN_UNTIL:
        keeper->pause.until_ms = request.until_ms;
        break;
    }
}

/*
 * Reading stops when the backlog is full, or ends with a request that KEEPER_RUN_UNTIL must not
 * overtake.
 */
static bool backlog_blocks_reading(const struct keeper_process *keeper)
{
    if (keeper->backlog_count == 0) {
        return false;
    }
    const struct keeper_request *last = &keeper->backlog[keeper->backlog_count - 1].request;
    return keeper->backlog_count == LENGTH(keeper->backlog) ||
           (last->kind != KEEPER_SPAWN && last->kind != KEEPER_RELEASE);
}

/* Returns false once the launcher is gone. */
static bool read_request(struct keeper_process *keeper)
{
    struct queued_request next;
    if (!send_queue_receive(keeper->requests, &next.request, sizeof next.request, &next.streams)) {
        return false;
    }
    if (next.request.kind == KEEPER_RUN_UNTIL) {
        execute(keeper, next.request, next.streams);
    } else {
        assert(keeper->backlog_count < LENGTH(keeper->backlog));
        keeper->backlog[keeper->backlog_count++] = next;
    }
    return true;
}

static void drain_backlog(struct keeper_process *keeper)
{
    while (keeper->backlog_count > 0 && !standbys_are_starting_workers(keeper->standbys)) {
        struct queued_request first = keeper->backlog[0];
        memmove(keeper->backlog, keeper->backlog + 1, --keeper->backlog_count * sizeof first);
        execute(keeper, first.request, first.streams);
    }
    if (backlog_blocks_reading(keeper)) {
        standbys_shorten_timeout(keeper->standbys);
    }
}

static void await_child(const struct keeper_process *keeper)
{
    struct signalfd_siginfo info;
    (void)!read(keeper->children, &info, sizeof info);
}

static void serve(struct keeper_process *keeper)
{
    for (;;) {
        drain_backlog(keeper);
        if (keeper->releasing && !keeper->killing && !pause_is_on(&keeper->pause)) {
            release(keeper);
        }
        struct pollfd sources[] = {
            {.fd = keeper->children, .events = POLLIN},
            {.fd = backlog_blocks_reading(keeper) ? -1 : keeper->requests, .events = POLLIN},
            {.fd = keeper->startup_pipe[0], .events = POLLIN},
            {.fd = standbys_fd(keeper->standbys), .events = POLLIN},
            {.fd = send_queue_flush(&keeper->events) ? -1 : keeper->events.fd, .events = POLLOUT}};
        if (poll(sources, LENGTH(sources), pause_enforce(&keeper->pause)) < 0) {
            continue;
        }
        read_startup_events(keeper);
        standbys_handle_events(keeper->standbys);
        if (sources[0].revents != 0) {
            await_child(keeper);
            if (!reap(keeper)) {
                send_event(keeper, (struct keeper_event){.kind = KEEPER_ALL_EXITED,
                                                         .group_id = keeper->group_id});
            }
        }
        if (sources[1].revents != 0 && !read_request(keeper)) {
            return;
        }
    }
}

void keeper_process_main(const struct launch *launch, int requests, int events, int standby_status)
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
    struct keeper_process keeper = {.launch = launch,
                                    .requests = requests,
                                    .pause.until_ms = UINT64_MAX,
                                    .children = signalfd(-1, &signals, SFD_CLOEXEC)};
    send_queue_init(&keeper.events, events);
    if (keeper.children >= 0 && pipe2(keeper.startup_pipe, O_CLOEXEC | O_NONBLOCK) == 0) {
        static const struct standbys_handlers HANDLERS = {adopt, spawn_cold};
        keeper.standbys =
            launch->is_warm ? standbys_new(launch, standby_status, &HANDLERS, &keeper) : NULL;
        serve(&keeper);
        standbys_free(keeper.standbys);
        keeper.standbys = NULL;
        keeper.killing = true;
        while (reap(&keeper)) {
            await_child(&keeper);
        }
    }
    logs_remove_scratch(&launch->logs);
    _exit(0);
}
