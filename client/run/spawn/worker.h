/* Starts one worker, with the arguments and environment that torchrun would give it. */
#pragma once

#include <sched.h>

#include "run/config/command.h"
#include "run/config/logs.h"
#include "run/mpi/plan.h"
#include "run/spawn/streams.h"
#include "run/spawn/watchdog.h"

/*
 * The settings that hold for every worker that this launcher starts, like torchelastic's
 * WorkerSpec.
 */
struct launch {
    const struct options *options;
    struct command command;
    struct mpi_plan mpi;
    uint32_t processes;
    cpu_set_t *cpus; /* The CPUs of each local rank; NULL without --numa-binding. */
    struct logs logs;
    struct watchdog_config watchdog;
    const char *job; /* Empty if it has no name. */
    const char *run_id;
    char hook[PATH_MAX]; /* The folder that holds the worker hook; empty without one. */
    bool is_warm;        /* --warm was given, and standbys can be used. */
};

/* What one generation means for one worker. It goes to the keeper as bytes, so has no pointer. */
struct assignment {
    uint32_t attempt;  /* How often this launcher has started workers before. */
    uint32_t group_id; /* Names its worker group, by the attempt in which that started. */
    uint32_t generation, restarts;
    uint32_t rank, world_size, local_rank, node_rank, node_count;
    uint32_t role_rank, role_size;
    struct address master;
    struct phrase gateway; /* The gateway's address for the SDK. */
    uint16_t gateway_port; /* The gateway's loopback port for PyTorch; 0 without one. */
    struct phrase hooks;   /* Where the worker hook connects. */
};

/* A worker's place on its host, and the host's in the job. */
struct worker_place {
    uint32_t local_rank, local_size, node_rank, node_count;
};

struct worker_place worker_place(const struct launch *launch, const struct assignment *assignment);

/* Checks that there is a visible GPU for each worker, as --virtual-local-rank needs. */
bool worker_devices_suffice(uint32_t workers, struct text *why);

/* Why a worker did not start. */
struct start_error {
    enum {
        START_OK,
        START_NO_SCRATCH_FOLDER,
        START_NO_LOG_FOLDER,
        START_EXEC_FAILED,
    } step;
    int error;
};

/* A spawned worker waits for this signal before it runs its program. */
#define RELEASE_SIGNAL SIGRTMIN

/*
 * Gives this process the worker's streams, environment, CPUs and arguments. Sets errno if it fails.
 *
 * It runs in a cold worker and in a standby, before the exec. At a warm start it runs again in a
 * helper, which hands on only the streams and the environment. A warm worker inherits the rest from
 * its standby, so the rest must not change between generations.
 */
bool worker_prepare(const struct launch *launch, const struct assignment *assignment,
                    struct streams streams);

/* Each makes sure of a folder that the worker needs, and sets errno if it fails. */
bool worker_restore_scratch(const struct launch *launch);
bool worker_create_folder(const struct launch *launch, const struct assignment *assignment);

/* Turns this process into the worker. It may wait long, and returns only if it fails. */
struct start_error worker_exec(const struct launch *launch, const struct assignment *assignment,
                               struct streams streams);

/* Puts a start error into words, and returns the exit code for it. */
uint32_t worker_explain_start_error(const struct launch *launch, uint32_t attempt,
                                    uint32_t local_rank, struct start_error start_error,
                                    struct text *why);

/* Restores a worker's signal handlers, and blocks only RELEASE_SIGNAL. Returns that mask. */
sigset_t worker_reset_signals(const struct launch *launch);

/* Returns the prefix of the worker's teed lines. */
struct phrase worker_prefix(const struct launch *launch, const struct assignment *assignment);
