/*
 * The keeper is a small process between the launcher and its workers. It adopts their orphans, so
 * none can slip away, and it kills them all when the launcher ends, however that happens. Should
 * the keeper die instead, the launcher does the same.
 */
#pragma once

#include <event2/event.h>

#include "run/spawn/worker.h"

struct keeper;

struct keeper_handlers {
    /* A worker's process is there, and waits for keeper_release(). It may also end before this. */
    void (*spawned)(void *owner, uint32_t local_rank, pid_t pid);
    /* A worker could not run its program, and is gone. */
    void (*start_failed)(void *owner, uint32_t local_rank, struct start_error start_error);
    /* A worker ended, stopped or continued. `status` is as from waitpid(). */
    void (*changed)(void *owner, uint32_t local_rank, int status);
    /* Every worker started so far is gone, with all its descendants. */
    void (*all_exited)(void *owner);
    /* The keeper was killed, and its processes with it. No more workers can start. */
    void (*lost)(void *owner);
};

/*
 * Call this before there are threads or sockets. The keeper sees `launch` as it is now, and removes
 * its scratch folder at the end.
 */
struct keeper *keeper_new(const struct launch *launch, struct text *why);

/* Kills what is left. Accepts NULL. */
void keeper_free(struct keeper *keeper);

/* Sends the keeper's events to `handlers` until the next call. With NULL, it stops reading them. */
void keeper_watch(struct keeper *keeper, struct event_base *base,
                  const struct keeper_handlers *handlers, void *owner);

/* Makes a worker's process, and takes over `streams`. Like all that follow, it does not wait. */
void keeper_spawn(struct keeper *keeper, const struct assignment *assignment,
                  struct streams streams);

/* Lets the spawned workers run their program, as soon as keeper_run_until() allows. */
void keeper_release(struct keeper *keeper);

/*
 * Signals each running worker as signal_targets.h says, unless `sender` has signalled them itself.
 * `sender` is the process that signalled the launcher, or 0 if none did.
 */
void keeper_forward(struct keeper *keeper, int signal, pid_t sender);

/* The same, to ask them to end. */
void keeper_terminate(struct keeper *keeper, int signal, pid_t sender);

/* Sends SIGTERM to the orphans that have not been asked to end, and from now on to new ones. */
void keeper_terminate_orphans(struct keeper *keeper);

/* Kills every descendant. */
void keeper_kill(struct keeper *keeper);

/*
 * Lets workers run until this time of clock_now_ms(), and pauses them then. At first there is no
 * limit.
 */
void keeper_run_until(struct keeper *keeper, uint64_t until_ms);

/*
 * Prints the standbys' notes, and makes `changed` active when keeper_is_warm() changes. With NULL
 * for `changed`, it stops.
 */
void keeper_watch_standbys(struct keeper *keeper, struct event_base *base, struct event *changed);

/* Whether every worker has a standby that is ready. */
bool keeper_is_warm(const struct keeper *keeper);

bool keeper_has_died(const struct keeper *keeper);

/*
 * Reaps the launcher's ended children, but for the keeper and `store`. As a container's first
 * process, the launcher inherits every orphan in it.
 */
void keeper_reap_orphans(const struct keeper *keeper, pid_t store);
