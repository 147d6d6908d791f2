/* Walks a worker's process tree to find the processes that should get a signal. */
#include "run/workers/signal_targets.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "run/workers/shell.h"

struct target_search {
    struct pids *targets;
    const struct processes *all;
    int signal;
    bool terminating;
    uint64_t deadline_ms;
    bool worker_handles;
};

void pids_add(struct pids *pids, pid_t pid)
{
    if (ARRAY_RESERVE(pids->items, pids->capacity, pids->count + 1)) {
        pids->items[pids->count++] = pid;
    }
}

bool pids_hold(const struct pids *pids, pid_t pid)
{
    for (size_t i = 0; i < pids->count; i++) {
        if (pids->items[i] == pid) {
            return true;
        }
    }
    return false;
}

/* The inode of the pipe that a descriptor stands for, or 0. */
static ino_t pipe_at(pid_t pid, int fd)
{
    struct statx file; /* AT_STATX_DONT_SYNC keeps this from asking a file server. */
    bool known = statx(AT_FDCWD, PHRASE("/proc/%d/fd/%d", pid, fd), AT_STATX_DONT_SYNC,
                       STATX_TYPE | STATX_INO, &file) == 0;
    return known && S_ISFIFO(file.stx_mode) ? file.stx_ino : 0;
}

/* Whether it reads what one of the others prints, as `tee` does. Its children do not count. */
static bool is_downstream(const struct processes *all, pid_t pid)
{
    ino_t input = pipe_at(pid, STDIN_FILENO);
    if (input == 0 || input == pipe_at(getpid(), STDIN_FILENO)) {
        return false;
    }
    for (size_t i = 0; i < all->count; i++) {
        const struct process *writer = &all->items[i];
        if (writer->parent != pid && (pipe_at(writer->pid, STDOUT_FILENO) == input ||
                                      pipe_at(writer->pid, STDERR_FILENO) == input)) {
            return true;
        }
    }
    return false;
}

/*
 * time(1) and system() ignore SIGINT while they wait, and expect their child to get it. A warning
 * also passes any program that it would kill, such as a Python script that runs the trainer.
 */
static bool may_be_wrapper(const struct target_search *search, pid_t pid)
{
    return is_shell(pid) ||
           (search->terminating ? ignores_signal(pid, search->signal)
                                : !handles_signal(pid, search->signal, search->deadline_ms));
}

/* Whether the process handles the signal, or wraps one that does. */
static bool is_handled(const struct target_search *search, pid_t pid)
{
    bool handled = handles_signal(pid, search->signal, search->deadline_ms);
    size_t count = may_be_wrapper(search, pid) ? search->all->count : 0;
    for (size_t i = 0; i < count && !handled; i++) {
        const struct process *each = &search->all->items[i];
        handled = each->parent == pid && is_handled(search, each->pid);
    }
    return handled;
}

/* Whether to leave out a process that the signal would kill. */
static bool is_spared(const struct target_search *search, pid_t pid)
{
    if (!search->terminating && search->worker_handles) {
        return true; /* The script started it beside the trainer, which runs on. */
    }
    if (search->signal == SIGINT && !search->worker_handles) {
        return false; /* Bash goes on with its script unless a pipeline's end dies of it. */
    }
    /*
     * A pipe's reader ends with its input. Killing it would break the pipe of a trainer that saves.
     */
    return is_downstream(search->all, pid);
}

static void visit(const struct target_search *search, pid_t pid)
{
    bool handled = is_handled(search, pid);
    if (!handled && is_spared(search, pid)) {
        return;
    }
    if (!may_be_wrapper(search, pid) || !(handled || search->terminating || is_shell(pid))) {
        pids_add(search->targets, pid);
        return;
    }
    /*
     * A shell without a trap is passed over, unless it would only go on to its next command: when
     * the signal kills what it runs, or is SIGINT, for which a shell waits until that has ended.
     */
    bool trapped = handles_signal(pid, search->signal, search->deadline_ms);
    bool must_end = search->terminating && (!handled || search->signal == SIGINT);
    if (trapped || (must_end && !ignores_signal(pid, search->signal))) {
        pids_add(search->targets, pid);
    }
    /*
     * A trap can pass the signal on to the background, but waits for a foreground command. The
     * youngest child comes first, so that a pipeline's end dies of the signal before its input
     * ends.
     */
    for (size_t i = search->all->count; i-- > 0;) {
        const struct process *each = &search->all->items[i];
        if (each->parent == pid && !(trapped && runs_in_background(each->pid))) {
            visit(search, each->pid);
        }
    }
}

void signal_targets_add(struct pids *targets, const struct processes *all, pid_t worker, int signal,
                        bool terminating, uint64_t deadline_ms)
{
    struct target_search search = {targets, all, signal, terminating, deadline_ms, false};
    search.worker_handles = is_handled(&search, worker);
    visit(&search, worker);
}
