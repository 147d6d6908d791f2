/*
 * The entry point of the muster-keeper process, and the messages that it exchanges with the
 * launcher. keeper.h describes each request and event.
 */
#pragma once

#include "run/spawn/worker.h"

struct keeper_request {
    enum {
        KEEPER_SPAWN, /* Comes with the streams. */
        KEEPER_RELEASE,
        KEEPER_FORWARD,
        KEEPER_TERMINATE,
        KEEPER_TERMINATE_ORPHANS,
        KEEPER_KILL,
        KEEPER_RUN_UNTIL,
    } kind;
    int signal;
    pid_t sender;
    uint64_t until_ms;
    struct assignment assignment;
};

struct keeper_event {
    enum {
        KEEPER_SPAWNED,
        KEEPER_START_FAILED,
        KEEPER_CHANGED,
        KEEPER_ALL_EXITED,
    } kind;
    uint32_t group_id, local_rank;
    pid_t pid;
    int status;
    struct start_error start_error;
};

/*
 * Serves the socket `requests` until the launcher closes it, then kills all descendants and exits.
 * It sends events to the socket `events`, and standbys' reports to the pipe `standby_status`.
 */
_Noreturn void keeper_process_main(const struct launch *launch, int requests, int events,
                                   int standby_status);
