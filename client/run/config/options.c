/* Gathers the options from flags, variables and defaults, and checks them against each other. */
#include "run/config/options.h"

#include <stdlib.h>
#include <strings.h>

#include "base/parse.h"
#include "run/config/flags.h"
#include "run/output/say.h"

enum {
    STATIC_JOIN_MS = 900 * 1000, /* torchrun's defaults. */
    DEFAULT_LAST_CALL_MS = 30 * 1000,
    DEFAULT_GRACE_MS = 30 * 1000,
};

/* These mark a value that no flag has given, until resolve() fills it in. */
static const int NO_RANK = INT32_MIN;
static const uint32_t NO_TIME = UINT32_MAX;

/* A launcher that a worker starts runs a job of its own, which the outer gateway cannot serve. */
static void forget_outer_job(void)
{
    const char *addr = parse_env("MUSTER_ADDR");
    if (addr != NULL && strstr(addr, "unix:" GATEWAY_SOCKET_PREFIX) == addr) {
        unsetenv("MUSTER_ADDR");
        unsetenv("MUSTER_JOB");
        unsetenv("TORCHELASTIC_RUN_ID");
        unsetenv("INFINI_RUN_ID");
    }
}

static bool set_defaults(struct options *options, struct text *why)
{
    const char *prefix = getenv("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE");
    *options = (struct options){
        .node_rank = NO_RANK,
        .master_port = -1,
        .is_host = -1,
        .join_timeout_ms = NO_TIME,
        .last_call_ms = DEFAULT_LAST_CALL_MS,
        .role = "default",
        .signal_names = "SIGTERM,SIGINT,SIGHUP,SIGQUIT",
        .grace_ms = NO_TIME,
        .prefix_template =
            prefix != NULL && *prefix != '\0' ? prefix : "[${role_name}${local_rank}]:",
    };
    sigemptyset(&options->terminating);
    sigaddset(&options->terminating, SIGTERM);
    sigaddset(&options->terminating, SIGINT);
    sigaddset(&options->terminating, SIGHUP);
    sigaddset(&options->terminating, SIGQUIT);

    forget_outer_job();
    muster_error error;
    if (environment_read(&options->environment, &error) != MUSTER_OK) {
        return text_fail(why, "%s", error.message);
    }
    options->lease_ms = options->environment.lease_ms;
    return true;
}

/* To the store, each task is a node with one worker. */
static bool resolve_task(struct options *options, struct text *why)
{
    if (options->max_nodes > 0 || options->processes != 0 || options->node_rank != NO_RANK) {
        return text_fail(why, "--per-task takes the job's shape from srun or mpirun; drop "
                              "--nnodes, --nproc-per-node and --node-rank");
    }
    muster_error error;
    struct placement *task = &options->task;
    if (environment_placement(task, &error) != MUSTER_OK) {
        return text_fail(why, "%s", error.message);
    }
    if (task->rank < 0 || task->world_size < 1) {
        return text_fail(why, "--per-task finds no rank and world size in the environment; start "
                              "muster-run with srun or mpirun, or set RANK and WORLD_SIZE");
    }
    options->min_nodes = options->max_nodes = (uint32_t)task->world_size;
    options->node_rank = task->rank;
    if (options->endpoint != NULL || options->master_addr != NULL) {
        return true;
    }
    options->master_addr = parse_env_trimmed("MASTER_ADDR");
    const char *port = options->master_port < 0 ? parse_env("MASTER_PORT") : NULL;
    return port == NULL || parse_int(port, 0, UINT16_MAX, &options->master_port, why) ||
           text_fail(why, "MASTER_PORT: %s", why->chars);
}

bool options_are_static(const struct options *options)
{
    return options->per_task || options->backend == NULL ||
           strcasecmp(options->backend, "static") == 0;
}

static bool resolve_nodes(struct options *options, struct text *why)
{
    options->min_nodes = MAX(options->min_nodes, 1);
    options->max_nodes = MAX(options->max_nodes, 1);
    if (options->standalone && options->min_nodes > 1) {
        return text_fail(why, "--standalone runs on one node, not %u; give --rdzv-endpoint instead",
                         options->min_nodes);
    }
    options->max_nodes = options->standalone ? 1 : options->max_nodes;
    return true;
}

/* torchrun moves a static line to c10d if it is for one node and names no port. */
static bool static_under_torchrun(const struct options *options)
{
    return options_are_static(options) && !options->standalone &&
           (options->max_nodes > 1 || options->endpoint != NULL || options->master_port >= 0);
}

static bool resolve_node_rank(struct options *options, struct text *why)
{
    if (options->node_rank >= 0 && options->node_rank < (int)options->max_nodes) {
        return true;
    }
    if (options->node_rank != NO_RANK) {
        if (static_under_torchrun(options)) {
            return text_fail(why, "--node-rank: %d is out of range for %u node%s; give 0 to %u",
                             options->node_rank, options->max_nodes, PLURAL(options->max_nodes),
                             options->max_nodes - 1);
        }
        say("note: --node-rank %d is out of range, so the store will choose", options->node_rank);
    }
    options->node_rank = -1;
    return true;
}

static bool resolve_master(struct options *options, struct text *why)
{
    bool is_static = static_under_torchrun(options);
    if (options->master_addr != NULL && options->master_addr[0] == '\0') {
        if (is_static && options->endpoint == NULL) {
            return text_fail(why, "--master-addr is empty; give the first node's name or address");
        }
        options->master_addr = NULL;
    }
    /* With this, torchrun's c10d backend leaves MASTER_PORT for rank 0 to serve. */
    const char *unshared = getenv("TORCH_DISABLE_SHARE_RDZV_TCP_STORE");
    if (!is_static && !options->master_chosen && unshared != NULL && strcmp(unshared, "1") == 0) {
        options->master_on_rank0 = true;
    }
    return true;
}

static bool resolve_timeouts(struct options *options, struct text *why)
{
    if (options->join_timeout_ms == NO_TIME) {
        bool use_torchrun_default =
            static_under_torchrun(options) && parse_env("MUSTER_TIMEOUT") == NULL;
        options->join_timeout_ms =
            use_torchrun_default ? STATIC_JOIN_MS : options->environment.timeout_ms;
    }
    if (options->grace_ms != NO_TIME) {
        return true;
    }
    options->grace_ms = DEFAULT_GRACE_MS;
    const char *grace = parse_env("TORCH_ELASTIC_SHUTDOWN_TIMEOUT");
    return grace == NULL || parse_duration(grace, &options->grace_ms, why) ||
           text_fail(why, "TORCH_ELASTIC_SHUTDOWN_TIMEOUT: %s", why->chars);
}

static bool tees(const struct options *options, int fd)
{
    for (size_t i = 0; i < MOST_PROCESSES; i++) {
        if ((options->teed[i] & fd) != 0) {
            return true;
        }
    }
    return false;
}

static void note_ignored_flags(const struct options *options)
{
    bool has_master = options->master_addr != NULL || options->master_port >= 0;
    if (options->standalone && (options->endpoint != NULL || has_master)) {
        say("note: with --standalone, the endpoint and the master's address have no effect");
    } else if (options->endpoint != NULL && has_master && !options->master_on_rank0) {
        say("note: with --rdzv-endpoint, --master-addr and --master-port have no effect");
    }
    if (options->start_method != NULL && !options->run_path) {
        say("note: --start-method has no effect without --run-path");
    }
    if (options->exported != NULL && options->hostfile == NULL) {
        say("note: --export has no effect without --hostfile");
    }
    if (options->replaces_ranks && options->max_restarts == 0) {
        say("note: without --max-restarts, --restart-scope=rank replaces no rank that fails");
    }
    if (options->keep_survivors && options->max_restarts > 0) {
        say("note: with --keep-survivors, --max-restarts has no effect");
    }
    if ((options->stdout_filters != NULL && !tees(options, 1)) ||
        (options->stderr_filters != NULL && !tees(options, 2))) {
        say("note: the --duplicate flags have no effect on a stream without --tee");
    }
}

static bool resolve(struct options *options, struct text *why)
{
    if (options->module && options->no_python && !options->run_path) {
        return text_fail(why, "--module does not go with --no-python; give one");
    }
    if (options->replaces_ranks && options->keep_survivors) {
        return text_fail(why, "--restart-scope=rank replaces lost ranks, and --keep-survivors goes "
                              "on without them; give one");
    }
    if (options->warm && options->no_hook) {
        return text_fail(why,
                         "--warm does not go with --no-hook, as the hook does its work; give one");
    }
    if (options->hang_timeout_ms > 0 && (options->no_hook || options->keep_survivors)) {
        return text_fail(why, "--hang-timeout does not go with %s; give one",
                         options->no_hook ? "--no-hook, without which no collective is seen"
                                          : "--keep-survivors, which fails no generation");
    }
    if (options->log_dir != NULL && !parse_folder(options->log_dir, why)) {
        return text_fail(why, "--log-dir or PET_LOG_DIR: %s", why->chars);
    }
    if (options->id != NULL && strlen(options->id) > LONGEST_NAME) {
        return text_fail(why, "--rdzv-id: %s is too long; the most is %d bytes",
                         QUOTED(options->id), LONGEST_NAME);
    }
    if ((options->per_task && !resolve_task(options, why)) || !resolve_nodes(options, why) ||
        !resolve_node_rank(options, why) || !resolve_master(options, why) ||
        !resolve_timeouts(options, why)) {
        return false;
    }
    if (options->id != NULL && strcmp(options->id, "none") == 0) {
        options->id = NULL; /* torchrun's word for it, which scripts pass on. */
    }
    options->processes = options->processes != 0 ? options->processes : 1;
    note_ignored_flags(options);
    return true;
}

bool options_read(struct options *options, char **argv, struct text *why)
{
    char **words = run_flags_parse(argv, why);
    if (words == NULL || !set_defaults(options, why)) {
        return false;
    }
    options->words = words;
    return run_flags_read(options, why) && resolve(options, why);
}
