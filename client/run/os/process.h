/* Starts processes, and inspects them through /proc. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/text.h"

/* fork() for a child that dies with the calling thread. */
pid_t process_fork(void);

/*
 * Runs `path` in such a child, and waits for the exec. The caller must have one thread. `prepare`
 * runs in the child and returns its arguments, or NULL with errno set. Returns -1, with errno set,
 * if the program did not start.
 */
pid_t process_start(const char *path, char *const *(*prepare)(const void *context),
                    const void *context);

/* 0 if the process is gone. */
pid_t process_parent(pid_t pid);

/* Whether it is the daemon that runs a Slurm step. */
bool process_is_slurms(pid_t pid);

/* Returns the letter that ps(1) shows for the main thread, such as 'R' or 'D', or 0 if it is gone.
 */
char process_state(pid_t pid);

/* Whether a signal or a debugger has stopped it. */
bool process_is_stopped(pid_t pid);

/* `set` names a mask of /proc/PID/status: "SigCgt", "SigIgn", "SigBlk" or "ShdPnd". */
bool process_has_signal_in(pid_t pid, const char *set, int signal);

/*
 * Returns whether /proc shows our process ids. It does not in a new PID namespace that has kept its
 * parent's mounts.
 */
bool proc_counts_as_we_do(void);

struct process {
    pid_t pid, parent, session;
    char state;
    bool descends;
};

struct processes {
    size_t count;
    struct process *items; /* The caller frees them. */
};

/* The caller's descendants outside its own session. None if /proc is of no use. */
struct processes process_descendants(void);

/* Kills the processes that process_descendants() finds. Returns how many there were. */
size_t process_kill_descendants(void);

struct phrase phrase_signal(int signal);
#define SIGNAL_NAME(signal) (phrase_signal(signal).chars) /* "SIGTERM" */

/* Reads "SIGTERM" or "TERM". 0 if there is no such signal. */
int signal_by_name(const char *name);

/* Blocks these signals, SIGUSR1, SIGUSR2 and SIGCHLD, and returns a signalfd for them. */
int process_open_signals(const sigset_t *terminating);
