/*
 * Runs, in the keeper, a standby for each worker: a Python process with the imports done, from
 * which its successors fork. _muster_standby.py is the other side. Standbys stay in the keeper's
 * session, where no signal for the workers reaches them. Each worker has its own, because packages
 * read RANK at import, and memory belongs near the worker's CPUs.
 */
#pragma once

#include "run/spawn/worker.h"

struct standbys;

struct standbys_handlers {
    /* A child in a session of its own has become the worker, and waits for RELEASE_SIGNAL. */
    void (*started)(void *owner, const struct assignment *assignment, pid_t pid);
    /* No standby can provide this worker. It takes over `streams`. */
    void (*spawn_cold)(void *owner, const struct assignment *assignment, struct streams streams);
};

/* Returns why this launch cannot use standbys, or NULL if it can. */
const char *standbys_obstacle(const struct launch *launch);

/* It writes a `struct standby_report` to `reports` for each change. NULL if it cannot start. */
struct standbys *standbys_new(const struct launch *launch, int reports,
                              const struct standbys_handlers *handlers, void *owner);

/* Calls one of the handlers, now or soon. Takes over `streams`. */
void standbys_spawn(struct standbys *standbys, const struct assignment *assignment,
                    struct streams streams);

/* All that follow accept NULL. */

/* Kills the standbys. */
void standbys_free(struct standbys *standbys);

/* When this is readable, call standbys_handle_events(). */
int standbys_fd(const struct standbys *standbys);
void standbys_handle_events(struct standbys *standbys);

/* Gives the handovers that are under way only half a second more. */
void standbys_shorten_timeout(struct standbys *standbys);

/* Call it with each result of waitpid(), before looking for that process among the workers. */
void standbys_note_change(struct standbys *standbys, pid_t pid, int status);

/* Whether a handler has yet to be called, which takes a few seconds at most. */
bool standbys_are_starting_workers(const struct standbys *standbys);
