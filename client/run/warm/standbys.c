/* Starts the standbys, hands workers over to them, and falls back to cold starts. */
#include "run/warm/standbys.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/wait.h>

#include "base/file.h"
#include "run/os/path.h"
#include "run/os/process.h"
#include "run/spawn/send_queue.h"
#include "run/warm/standby_status.h"

enum {
    HANDOVER_TIMEOUT_S = 5, /* A standby that was ready may since have been stopped. */
    SHORT_TIMEOUT_NS = 500 * 1000 * 1000,
};

/* A packet's first byte, as in _muster_standby.py. */
enum {
    PACKET_READY = 'r',
    PACKET_BUSY = 'i',
    PACKET_STARTED = 'b', /* The worker's process id follows. */
    PACKET_NOTE = 'n',    /* Text for the user follows. */
    PACKET_STALE = 's',   /* The same, from a worker that had to start cold. */
};

struct standby {
    pid_t pid; /* It is also its process group's id. 0 if there is no process. */
    int socket;
    bool is_ready, is_stale;
    bool is_speculative; /* It was started before any worker, from the modules that --warm names. */

    struct assignment assignment; /* The assignment of the latest worker. */
    bool is_starting;             /* The standby has yet to start that worker. */
    struct streams streams;       /* That worker's streams, until it has started. */
    pid_t handover_pid;
};

struct standbys {
    const struct launch *launch;
    const struct standbys_handlers *handlers;
    void *owner;
    int reports, epoll, timer;
    bool is_warm;
    struct standby items[]; /* By local rank. */
};

/* A standby runs the worker's own command, and only the hook keeps it from running the script. */
const char *standbys_obstacle(const struct launch *launch)
{
    const struct command *command = &launch->command;
    const char *slash = strrchr(command->path, '/');
    char start[4] = "";
    size_t size = 0;
    file_read(command->path, start, sizeof start, &size);
    if (strncmp(slash != NULL ? slash + 1 : command->path, "python", strlen("python")) != 0 ||
        memcmp(start, "\177ELF", sizeof start) != 0) {
        return "the program is not Python itself; give muster-run the script, with no wrapper";
    }
    char *const *word = command->words + 1;
    while (*word != NULL && (*word)[0] == '-' && (*word)[1] != '\0' &&
           (*word)[1 + strspn(*word + 1, "uOBbs")] == '\0') {
        word++;
    }
    if (*word == NULL ||
        ((*word)[0] == '-' && strcmp(*word, "-m") != 0 && strcmp(*word, "-c") != 0)) {
        return "Python has a flag that may keep the hook out; leave only -u, -O, -B, -b and -s";
    }
    if (mpi_is_on(&launch->mpi)) {
        return "importing MPI would join a world before there is one";
    }
    if (launch->hook[0] == '\0') {
        return "the hook could not be put on PYTHONPATH";
    }
    return proc_counts_as_we_do() ? NULL : "/proc does not show this launcher's processes";
}

static void report(struct standbys *standbys, const char *note)
{
    struct standby_report report = {.is_warm = true};
    for (uint32_t i = 0; i < standbys->launch->processes; i++) {
        struct standby *standby = &standbys->items[i];
        report.is_warm &= standby->is_ready && !standby->is_stale;
    }
    snprintf(report.note, sizeof report.note, "%s", note);
    if ((note[0] != '\0' || report.is_warm != standbys->is_warm) &&
        write(standbys->reports, &report, sizeof report) > 0) {
        standbys->is_warm = report.is_warm;
    }
}

/* ---- In the keeper's children ---- */

/* The standby's output goes to memory files, and is replayed by the worker that it becomes. */
static _Noreturn void become_standby(const struct launch *launch, const struct standby *standby,
                                     int socket)
{
    setpgid(0, 0);
    worker_reset_signals(launch);
    struct streams streams = {memfd_create("stderr", MFD_CLOEXEC),
                              memfd_create("stdout", MFD_CLOEXEC)};
    char hook[PATH_MAX];
    char *setting = NULL;
    if (streams.output >= 0 && worker_restore_scratch(launch) &&
        worker_prepare(launch, &standby->assignment, streams) &&
        asprintf(&setting, "%d %s", dup(socket),
                 standby->is_speculative ? launch->options->warm_modules : "") > 0 &&
        setenv("MUSTER_STANDBY", setting, 1) == 0 &&
        path_format(hook, "%s/sitecustomize.py", launch->hook) && access(hook, R_OK) == 0) {
        execv(launch->command.path, launch->command.words);
    }
    _exit(EXIT_CANNOT_RUN);
}

/* Does what a cold worker does before its exec, and sends the successor the result. */
static bool deliver(const struct launch *launch, const struct standby *standby)
{
    int fds[] = {STDOUT_FILENO, STDERR_FILENO, memfd_create("environment", 0)};
    bool is_ready = worker_restore_scratch(launch) &&
                    worker_create_folder(launch, &standby->assignment) &&
                    worker_prepare(launch, &standby->assignment, standby->streams);
    for (char **variable = environ; is_ready && *variable != NULL; variable++) {
        is_ready =
            write(fds[2], *variable, strlen(*variable) + 1) == (ssize_t)strlen(*variable) + 1;
    }
    return is_ready && send_with_fds(standby->socket, "w", 1, fds, LENGTH(fds));
}

/* ---- In the keeper ---- */

static void start(struct standbys *standbys, struct standby *standby)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        return;
    }
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = standby};
    pid_t pid =
        epoll_ctl(standbys->epoll, EPOLL_CTL_ADD, ends[0], &event) == 0 ? process_fork() : -1;
    if (pid == 0) {
        become_standby(standbys->launch, standby, ends[1]);
    }
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return;
    }
    setpgid(pid, pid);
    standby->pid = pid;
    standby->socket = ends[0];
}

static void kill_standby(struct standbys *standbys, struct standby *standby)
{
    if (standby->pid != 0) {
        kill(-standby->pid, SIGKILL);
        epoll_ctl(standbys->epoll, EPOLL_CTL_DEL, standby->socket, NULL);
        shutdown(standby->socket, SHUT_RDWR); /* Workers that wait for release have copies of it. */
        close(standby->socket);
    }
    if (standby->handover_pid != 0) {
        kill(standby->handover_pid, SIGKILL);
    }
    standby->pid = standby->handover_pid = 0;
    standby->is_ready = standby->is_stale = standby->is_speculative = false;
}

static bool take_packet(struct standbys *standbys, struct standby *standby)
{
    char packet[1 + LONGEST_STANDBY_NOTE + 1] = "";
    ssize_t size =
        standby->pid != 0 ? recv(standby->socket, packet, sizeof packet - 1, MSG_DONTWAIT) : -1;
    if (size == 0) { /* The standby has exited, and will be reaped. */
        epoll_ctl(standbys->epoll, EPOLL_CTL_DEL, standby->socket, NULL);
    } else if (packet[0] == PACKET_READY || packet[0] == PACKET_BUSY) {
        standby->is_ready = packet[0] == PACKET_READY;
    } else if (packet[0] == PACKET_STARTED && standby->is_starting) {
        standby->is_starting = standby->is_speculative = false;
        streams_close(standby->streams);
        standbys->handlers->started(standbys->owner, &standby->assignment,
                                    (pid_t)strtol(packet + 1, NULL, 10));
    } else if (packet[0] == PACKET_STALE) {
        standby->is_stale = true;
    }
    report(standbys, packet[0] == PACKET_NOTE || packet[0] == PACKET_STALE ? packet + 1 : "");
    return size > 0;
}

/*
 * Kills the standby, and starts its worker cold. A successor that starts later cannot report, and
 * exits.
 */
static void fall_back_to_cold(struct standbys *standbys, struct standby *standby)
{
    if (standby->pid != 0) {
        shutdown(standby->socket, SHUT_RD);
    }
    while (take_packet(standbys, standby)) {
    }
    kill_standby(standbys, standby);
    if (standby->is_starting) {
        standby->is_starting = false;
        standbys->handlers->spawn_cold(standbys->owner, &standby->assignment, standby->streams);
    }
    report(standbys, "");
}

void standbys_spawn(struct standbys *standbys, const struct assignment *assignment,
                    struct streams streams)
{
    struct standby *standby = &standbys->items[assignment->local_rank];
    standbys_handle_events(standbys);
    standby->assignment = *assignment;
    standby->streams = streams;
    pid_t handover_pid = standby->is_ready && streams.errors >= 0 ? process_fork() : -1;
    if (handover_pid == 0) {
        _exit(deliver(standbys->launch, standby) ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    if (handover_pid > 0) {
        standby->handover_pid = handover_pid;
        standby->is_starting = true;
        timerfd_settime(standbys->timer, 0,
                        &(struct itimerspec){.it_value.tv_sec = HANDOVER_TIMEOUT_S}, NULL);
        return;
    }
    if (standby->is_speculative) {
        kill_standby(standbys, standby); /* The worker's own imports will guide the next one. */
    } else if (standby->pid != 0) {
        report(standbys, "starting cold, as a standby has nothing ready");
    }
    standbys->handlers->spawn_cold(standbys->owner, assignment, streams);
    if (standby->pid == 0) {
        start(standbys, standby);
    }
}

int standbys_fd(const struct standbys *standbys)
{
    return standbys != NULL ? standbys->epoll : -1;
}

/* Starts cold every worker that a standby has yet to start. */
static void stop_waiting(struct standbys *standbys)
{
    for (uint32_t i = 0; i < standbys->launch->processes; i++) {
        if (standbys->items[i].is_starting) {
            fall_back_to_cold(standbys, &standbys->items[i]);
            start(standbys, &standbys->items[i]);
        }
    }
}

void standbys_handle_events(struct standbys *standbys)
{
    struct epoll_event event;
    while (standbys != NULL && epoll_wait(standbys->epoll, &event, 1, 0) > 0) {
        if (event.data.ptr != NULL) {
            struct standby *standby = event.data.ptr;
            take_packet(standbys, standby);
            if (standby->is_stale) {
                fall_back_to_cold(standbys, standby);
                start(standbys, standby);
            }
            continue;
        }
        (void)!read(standbys->timer, &(uint64_t){0}, sizeof(uint64_t));
        if (standbys_are_starting_workers(standbys)) {
            report(standbys, "starting cold, as a standby does not answer");
            stop_waiting(standbys);
        }
    }
}

void standbys_shorten_timeout(struct standbys *standbys)
{
    struct itimerspec left;
    if (standbys != NULL && timerfd_gettime(standbys->timer, &left) == 0 &&
        (left.it_value.tv_sec > 0 || left.it_value.tv_nsec > SHORT_TIMEOUT_NS)) {
        timerfd_settime(standbys->timer, 0,
                        &(struct itimerspec){.it_value.tv_nsec = SHORT_TIMEOUT_NS}, NULL);
    }
}

void standbys_note_change(struct standbys *standbys, pid_t pid, int status)
{
    standbys_handle_events(standbys);
    if (standbys == NULL || WIFSTOPPED(status) || WIFCONTINUED(status)) {
        return;
    }
    for (uint32_t i = 0; i < standbys->launch->processes; i++) {
        struct standby *standby = &standbys->items[i];
        if (pid == standby->handover_pid) {
            standby->handover_pid = 0;
            if (status != 0) {
                fall_back_to_cold(standbys, standby); /* A cold start will report what is wrong. */
            }
        } else if (pid == standby->pid) {
            fall_back_to_cold(standbys, standby);
            report(standbys, "a standby has ended, so its worker's next start is cold");
        }
    }
}

bool standbys_are_starting_workers(const struct standbys *standbys)
{
    for (uint32_t i = 0; standbys != NULL && i < standbys->launch->processes; i++) {
        if (standbys->items[i].is_starting) {
            return true;
        }
    }
    return false;
}

/*
 * Starts standbys with guessed ranks, as a spare has none yet. If a package reads a wrong one, its
 * worker starts cold.
 */
static void start_from_module_list(struct standbys *standbys)
{
    const struct launch *launch = standbys->launch;
    uint32_t nodes = launch->options->max_nodes;
    uint32_t node = (uint32_t)MAX(launch->options->node_rank, 0);
    for (uint32_t i = 0; i < launch->processes; i++) {
        struct standby *standby = &standbys->items[i];
        standby->is_speculative = true;
        standby->assignment = (struct assignment){.rank = node * launch->processes + i,
                                                  .role_rank = node * launch->processes + i,
                                                  .world_size = nodes * launch->processes,
                                                  .role_size = nodes * launch->processes,
                                                  .local_rank = i,
                                                  .node_rank = node,
                                                  .node_count = nodes};
        start(standbys, standby);
    }
}

struct standbys *standbys_new(const struct launch *launch, int reports,
                              const struct standbys_handlers *handlers, void *owner)
{
    struct standbys *standbys =
        calloc(1, sizeof *standbys + launch->processes * sizeof(struct standby));
    if (standbys == NULL) {
        return NULL;
    }
    *standbys = (struct standbys){.launch = launch,
                                  .handlers = handlers,
                                  .owner = owner,
                                  .reports = reports,
                                  .epoll = epoll_create1(EPOLL_CLOEXEC),
                                  .timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)};
    if (epoll_ctl(standbys->epoll, EPOLL_CTL_ADD, standbys->timer,
                  &(struct epoll_event){.events = EPOLLIN}) != 0) {
        report(standbys, "workers start cold, as the keeper is out of descriptors");
        standbys_free(standbys);
        return NULL;
    }
    if (launch->options->warm_modules != NULL) {
        start_from_module_list(standbys);
    }
    return standbys;
}

void standbys_free(struct standbys *standbys)
{
    if (standbys == NULL) {
        return;
    }
    for (uint32_t i = 0; i < standbys->launch->processes; i++) {
        kill_standby(standbys, &standbys->items[i]);
    }
    close(standbys->epoll);
    close(standbys->timer);
    free(standbys);
}
