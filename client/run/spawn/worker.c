/* Starts one worker, with the arguments and environment that torchrun would give it. */
#include "run/spawn/worker.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/parse.h"
#include "run/hardware/hardware.h"
#include "run/hook/hook.h"
#include "run/mpi/variables.h"
#include "run/os/path.h"
#include "run/os/template.h"

static uint32_t number_in(const char *variable, uint32_t otherwise)
{
    const char *value = parse_env(variable);
    int64_t number = otherwise;
    struct text ignored;
    return value != NULL && parse_integer(value, 0, INT32_MAX, &number, &ignored) ? (uint32_t)number
                                                                                  : otherwise;
}

/* Slurm lists the tasks of all nodes, as in "8(x3),4". 0 if the list is too short. */
static uint32_t slurm_tasks_on(uint32_t node)
{
    for (char *at = getenv("SLURM_STEP_TASKS_PER_NODE"); at != NULL; at = strchr(at, ',')) {
        unsigned long tasks = strtoul(at + (*at == ',' ? 1 : 0), &at, 10);
        unsigned long nodes = strncmp(at, "(x", 2) == 0 ? strtoul(at + 2, &at, 10) : 1;
        if (node < nodes) {
            return (uint32_t)tasks;
        }
        node -= (uint32_t)nodes;
    }
    return 0;
}

static struct worker_place place_of_task(const struct placement *task)
{
    /* The rank may have come from a source that says no more, such as srun's PMI. */
    bool slurm =
        strcmp(task->launcher, "Slurm") == 0 ||
        (task->local_rank < 0 && number_in("SLURM_PROCID", UINT32_MAX) == (uint32_t)task->rank);
    uint32_t local_rank =
        slurm ? number_in("SLURM_LOCALID", 0) : (uint32_t)MAX(task->local_rank, 0);
    uint32_t local_size =
        slurm ? slurm_tasks_on(number_in("SLURM_NODEID", 0)) : (uint32_t)MAX(task->local_size, 0);
    local_size = MAX(local_size, local_rank + 1);
    /* Only Slurm names the node. Other launchers by default fill one host after the other. */
    struct worker_place place = {local_rank, local_size, (uint32_t)task->rank / local_size,
                                 ((uint32_t)task->world_size + local_size - 1) / local_size};
    if (slurm) {
        place.node_rank = number_in("SLURM_NODEID", place.node_rank);
        place.node_count = number_in("SLURM_STEP_NUM_NODES", place.node_count);
    }
    return place;
}

struct worker_place worker_place(const struct launch *launch, const struct assignment *assignment)
{
    if (launch->options->per_task) {
        return place_of_task(&launch->options->task);
    }
    return (struct worker_place){assignment->local_rank, launch->processes, assignment->node_rank,
                                 assignment->node_count};
}

struct phrase worker_prefix(const struct launch *launch, const struct assignment *assignment)
{
    const struct options *options = launch->options;
    struct phrase local_rank = phrase_of("%u", worker_place(launch, assignment).local_rank);
    struct phrase rank = phrase_of("%u", assignment->rank);
    struct phrase role = phrase_escaped(options->role, strlen(options->role), "");
    const char *hostname = options->environment.host;
    struct phrase host = phrase_escaped(hostname, strlen(hostname), "");
    const struct macro macros[] = {{"role_name", role.chars},
                                   {"local_rank", local_rank.chars},
                                   {"rank", rank.chars},
                                   {"hostname", host.chars}};
    char *expanded = template_expand(options->prefix_template, macros, LENGTH(macros), "$");
    struct phrase prefix = phrase_of("%s", expanded != NULL ? expanded : "");
    free(expanded);
    return prefix;
}

static bool set(const char *name, const char *value)
{
    return setenv(name, value, 1) == 0;
}

static bool set_number(const char *name, uint32_t value)
{
    return set(name, PHRASE("%u", value));
}

static bool set_ranks(const struct assignment *assignment, struct worker_place place)
{
    return set_number("RANK", assignment->rank) && set_number("ROLE_RANK", assignment->role_rank) &&
           set_number("WORLD_SIZE", assignment->world_size) &&
           set_number("ROLE_WORLD_SIZE", assignment->role_size) &&
           set_number("LOCAL_RANK", place.local_rank) &&
           set_number("LOCAL_WORLD_SIZE", place.local_size) &&
           set_number("GROUP_RANK", place.node_rank) &&
           set_number("GROUP_WORLD_SIZE", place.node_count);
}

static bool set_torch_variables(const struct launch *launch, const struct assignment *assignment)
{
    const struct options *options = launch->options;
    char error_file[PATH_MAX];
    logs_path(&launch->logs, assignment->attempt, (int)assignment->local_rank, "error.json",
              error_file);
    return set("ROLE_NAME", options->role) && set("MASTER_ADDR", assignment->master.name) &&
           set_number("MASTER_PORT", assignment->master.port) &&
           set("TORCHELASTIC_RUN_ID", launch->run_id) &&
           set_number("TORCHELASTIC_RESTART_COUNT", assignment->restarts) &&
           set_number("TORCHELASTIC_MAX_RESTARTS", options->max_restarts) &&
           set("TORCHELASTIC_USE_AGENT_STORE", options->master_on_rank0 ? "False" : "True") &&
           set("TORCHELASTIC_ERROR_FILE", error_file) &&
           set("TORCHELASTIC_SIGNALS_TO_HANDLE", options->signal_names) &&
           setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1", 0) == 0;
}

static bool set_store_variables(const struct launch *launch, const struct assignment *assignment)
{
    /* InfiniTrain names files after INFINI_RUN_ID, and must not find an earlier generation's. */
    struct text run = {0};
    text_add(&run, assignment->generation > 1 ? "%s-%u" : "%s", launch->run_id,
             assignment->generation);
    return set("MUSTER_ADDR", assignment->gateway.chars) && set("MUSTER_JOB", launch->run_id) &&
           set("INFINI_RUN_ID", run.chars);
}

/* A worker needs no credentials, since the gateway speaks for it. It could only leak them. */
static bool unset_credentials(void)
{
    return unsetenv("MUSTER_TOKEN") == 0 && unsetenv("MUSTER_TOKEN_FILE") == 0 &&
           unsetenv("MUSTER_TLS_CERT") == 0 && unsetenv("MUSTER_TLS_KEY") == 0;
}

/* Python loads the hook from the front of PYTHONPATH. The hook then undoes both settings. */
static bool set_hook_variables(const struct launch *launch, const struct assignment *assignment)
{
    if (launch->hook[0] == '\0') {
        return true;
    }
    const char *old = getenv("PYTHONPATH");
    char *path = NULL;
    if (asprintf(&path, old != NULL && *old != '\0' ? "%s:%s" : "%s/", launch->hook, old) < 0) {
        return false;
    }
    struct text route = {0};
    text_add(&route, "%s", assignment->hooks.chars);
    if (assignment->gateway_port != 0) {
        text_add(&route, " %s %u %s %u", assignment->master.name, assignment->master.port,
                 assignment->gateway.chars, assignment->gateway_port);
    }
    bool done = set("PYTHONPATH", path) && set("MUSTER_HOOK", route.chars);
    free(path);
    return done;
}

/* Names the file in which the hook lists the worker's imports for its standby. */
static bool set_journal(const struct launch *launch, const struct assignment *assignment)
{
    char setting[PATH_MAX];
    return !launch->is_warm || (path_format(setting, "%u %s/imports-%u", assignment->attempt,
                                            launch->logs.scratch, assignment->local_rank) &&
                                set("MUSTER_WARM", setting));
}

/* On ROCm, HIP's variable overrides CUDA's. */
static const char *device_variable(void)
{
    return parse_env("HIP_VISIBLE_DEVICES") != NULL ? "HIP_VISIBLE_DEVICES"
                                                    : "CUDA_VISIBLE_DEVICES";
}

bool worker_devices_suffice(uint32_t workers, struct text *why)
{
    const char *visible = getenv(device_variable());
    uint32_t count = 1;
    for (const char *at = visible; at != NULL && *at != '\0'; at++) {
        count += *at == ',' ? 1 : 0;
    }
    return visible == NULL || count >= workers ||
           text_fail(why,
                     "--virtual-local-rank: %s has %u device%s for %u workers; "
                     "list more, or start fewer",
                     device_variable(), count, PLURAL(count), workers);
}

/* Leaves the worker the one device that it would have chosen among those visible. */
static bool narrow_devices(uint32_t local_rank)
{
    const char *visible = getenv(device_variable());
    struct phrase device =
        visible != NULL ? hardware_device_at(visible, local_rank) : phrase_of("%u", local_rank);
    return set(device_variable(), device.chars) && set("CUDA_VISIBLE_DEVICES", device.chars);
}

static bool set_environment(const struct launch *launch, const struct assignment *assignment,
                            struct worker_place place)
{
    return set_ranks(assignment, place) && set_torch_variables(launch, assignment) &&
           set_store_variables(launch, assignment) && unset_credentials() &&
           set_hook_variables(launch, assignment) && set_journal(launch, assignment) &&
           (!mpi_is_on(&launch->mpi) ||
            mpi_set_variables(&launch->mpi, assignment->gateway.chars)) &&
           (place.local_size == 1 || setenv("OMP_NUM_THREADS", "1", 0) == 0) &&
           (!launch->options->virtual_local_rank ||
            (narrow_devices(place.local_rank) && set("LOCAL_RANK", "0")));
}

sigset_t worker_reset_signals(const struct launch *launch)
{
    for (int number = 1; number < NSIG; number++) {
        if (number == SIGPIPE || sigismember(&launch->options->terminating, number) == 1) {
            signal(number, SIG_DFL);
        }
    }
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, RELEASE_SIGNAL);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    return blocked;
}

bool worker_prepare(const struct launch *launch, const struct assignment *assignment,
                    struct streams streams)
{
    struct worker_place place = worker_place(launch, assignment);
    if ((streams.output >= 0 && dup2(streams.output, STDOUT_FILENO) < 0) ||
        dup2(streams.errors, STDERR_FILENO) < 0 || !set_environment(launch, assignment, place) ||
        (launch->cpus != NULL &&
         sched_setaffinity(0, sizeof(cpu_set_t), &launch->cpus[place.local_rank]) != 0)) {
        return false;
    }
    struct phrase local_rank = phrase_of("%u", place.local_rank);
    for (char **word = launch->command.words + 1; *word != NULL; word++) {
        *word = template_expand(*word, &(struct macro){"local_rank", local_rank.chars}, 1,
                                launch->command.two_dollars);
        if (*word == NULL) {
            return false;
        }
    }
    return true;
}

bool worker_restore_scratch(const struct launch *launch)
{
    bool is_ours = logs_restore_scratch(&launch->logs);
    if (is_ours && launch->hook[0] != '\0') {
        hook_write(launch->hook);
    }
    return is_ours;
}

bool worker_create_folder(const struct launch *launch, const struct assignment *assignment)
{
    char folder[PATH_MAX];
    logs_path(&launch->logs, assignment->attempt, (int)assignment->local_rank, "", folder);
    return path_create_folder_of(folder);
}

struct start_error worker_exec(const struct launch *launch, const struct assignment *assignment,
                               struct streams streams)
{
    if (!worker_restore_scratch(launch)) {
        return (struct start_error){START_NO_SCRATCH_FOLDER, errno};
    }
    if (!worker_create_folder(launch, assignment)) {
        return (struct start_error){START_NO_LOG_FOLDER, errno};
    }
    if (worker_prepare(launch, assignment, streams)) {
        execv(launch->command.path, launch->command.words);
    }
    return (struct start_error){START_EXEC_FAILED, errno};
}

uint32_t worker_explain_start_error(const struct launch *launch, uint32_t attempt,
                                    uint32_t local_rank, struct start_error start_error,
                                    struct text *why)
{
    if (start_error.step == START_NO_SCRATCH_FOLDER) {
        text_fail(why,
                  "the launcher's folder %s was removed, and cannot be made again (%s); point "
                  "TMPDIR at a folder that nothing cleans while the job runs",
                  QUOTED(launch->logs.scratch), strerror(start_error.error));
        return EXIT_FAILURE;
    }
    if (start_error.step == START_NO_LOG_FOLDER) {
        char folder[PATH_MAX];
        logs_path(&launch->logs, attempt, (int)local_rank, "", folder);
        text_fail(why, "cannot create the log folder %s (%s)", QUOTED(folder),
                  strerror(start_error.error));
        return EXIT_FAILURE;
    }
    bool unknown_kind = start_error.error == ENOENT || start_error.error == ENOEXEC;
    text_fail(why, "cannot run %s: %s%s", QUOTED(launch->command.path), strerror(start_error.error),
              unknown_kind ? "; if it is a script, check its #! line" : "");
    return start_error.error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}
