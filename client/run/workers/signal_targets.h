/*
 * Chooses which of a worker's processes get a signal that is meant for it. A trainer must be able
 * to save while its data loaders live, so that is the program alone, which may be behind wrapper
 * scripts.
 */
#pragma once

#include "run/os/process.h"

/* Start one with `= {0}`, and free its items. */
struct pids {
    size_t count, capacity;
    pid_t *items;
};

/* Does nothing without memory. */
void pids_add(struct pids *pids, pid_t pid);
bool pids_hold(const struct pids *pids, pid_t pid);

/*
 * Adds those among `all` that get `signal` for `worker`, parents first. A signal that is not
 * `terminating` is a warning, which the worker is meant to survive. It waits for no script
 * beyond the deadline.
 */
void signal_targets_add(struct pids *targets, const struct processes *all, pid_t worker, int signal,
                        bool terminating, uint64_t deadline_ms);
