#include "run/options.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/parse.h"
#include "run/flags.h"
#include "run/gateway/gateway.h"
#include "run/output/say.h"

enum {
    FIRST_FLAG = 256, /* What getopt returns for FLAGS[0]. */
    DEFAULT_LAST_CALL_MS = 30 * 1000,
    DEFAULT_GRACE_MS = 30 * 1000,
};

static _Noreturn void show_help(void)
{
    puts("Usage: muster-run [FLAG]... PROGRAM [ARGUMENT]...\n\n"
         "Starts this node's workers of a distributed job and watches over them, in place of\n"
         "torchrun. A Python script runs under Python, and anything else by itself.");
    for (const struct flag *flag = FLAGS; flag < FLAGS + FLAG_COUNT && flag->help != NULL; flag++) {
        if (flag->heading != NULL) {
            printf("\n%s:\n", flag->heading);
        }
        printf("  %-32s %s\n",
               PHRASE("%s--%s %s", flag->letter != 0 ? PHRASE("-%c, ", flag->letter) : "",
                      flag->name, flag->value != NULL ? flag->value : ""),
               flag->help);
    }
    puts("\nAlso --help and --version. Flags may be spelt with underscores, and PET_NNODES and\n"
         "the like give their defaults. A TIME is seconds, or has a unit: 500ms, 30s, 10m, 1h.\n"
         "MUSTER_ADDR names a standing store. MUSTER_TOKEN or MUSTER_TOKEN_FILE holds the job's\n"
         "token, and MUSTER_TLS_CA, MUSTER_TLS_CERT and MUSTER_TLS_KEY serve a tls:// address.\n"
         "The exit status is that of the first worker to fail.");
    exit(EXIT_SUCCESS);
}

static struct phrase with_underscores(const char *name)
{
    struct phrase spelt = phrase_of("%s", name);
    for (char *dash = strchr(spelt.chars, '-'); dash != NULL; dash = strchr(dash, '-')) {
        *dash = '_';
    }
    return spelt;
}

static struct phrase variable_of(const struct flag *flag)
{
    struct phrase variable = phrase_of("PET_%s", with_underscores(flag->name).chars);
    for (char *at = variable.chars; *at != '\0'; at++) {
        *at = (char)toupper(*at);
    }
    return variable;
}

/* The table in getopt's terms. */
struct grammar {
    struct option words[2 * MOST_FLAGS + 3];
    struct phrase underscored[MOST_FLAGS];
    struct text letters;
};

static void build_grammar(struct grammar *grammar)
{
    struct option *word = grammar->words;
    *word++ = (struct option){"help", no_argument, NULL, 'h'};
    *word++ = (struct option){"version", no_argument, NULL, 'V'};
    text_add(&grammar->letters, "+:h");
    for (size_t i = 0; i < FLAG_COUNT; i++) {
        int takes = FLAGS[i].value != NULL ? required_argument : no_argument;
        grammar->underscored[i] = with_underscores(FLAGS[i].name);
        *word++ = (struct option){FLAGS[i].name, takes, NULL, FIRST_FLAG + (int)i};
        *word++ = (struct option){grammar->underscored[i].chars, takes, NULL, FIRST_FLAG + (int)i};
        if (FLAGS[i].letter != 0) {
            text_add(&grammar->letters, "%c%s", FLAGS[i].letter, takes ? ":" : "");
        }
    }
}

static const struct flag *flag_of(int code)
{
    for (size_t i = 0; i < FLAG_COUNT; i++) {
        if (code == FIRST_FLAG + (int)i || (code != 0 && code == FLAGS[i].letter)) {
            return &FLAGS[i];
        }
    }
    return NULL;
}

static bool explain_misuse(const char *word, struct text *why)
{
    const struct flag *flag = flag_of(optopt);
    if (flag == NULL) {
        /* Without its value, which may be a token. */
        return text_fail(why, "%s is not a flag, or is short for several; see muster-run --help",
                         QUOTED_BYTES(word, strcspn(word, "=")));
    }
    return text_fail(why, "--%s %s; see muster-run --help", flag->name,
                     flag->value != NULL ? "needs a value" : "takes no value");
}

/* Finds the last value of each flag, and leaves `optind` at the program. */
static bool collect_values(int argc, char **argv, const char *values[], struct text *why)
{
    struct grammar grammar = {0};
    build_grammar(&grammar);
    for (;;) {
        const char *word = argv[optind];
        int code = getopt_long(argc, argv, grammar.letters.chars, grammar.words, NULL);
        const struct flag *flag = flag_of(code);
        if (flag != NULL && flag->value != NULL) {
            values[flag - FLAGS] = optarg + (code < FIRST_FLAG && optarg[0] == '=' ? 1 : 0);
        } else if (flag != NULL) {
            values[flag - FLAGS] = "1";
        } else if (code == 'h') {
            show_help();
        } else if (code == 'V') {
            puts("muster-run " MUSTER_VERSION);
            exit(EXIT_SUCCESS);
        } else {
            return code == -1 || explain_misuse(word, why);
        }
    }
}

static bool apply(struct options *options, const struct flag *flag, const char *value,
                  struct text *why)
{
    struct phrase source = value != NULL ? phrase_of("--%s", flag->name) : variable_of(flag);
    value = value != NULL ? value : parse_env_trimmed(source.chars);
    if (value == NULL) {
        return true;
    }
    if (flag->refusal != NULL) {
        return text_fail(why, "%s: %s", source.chars, flag->refusal);
    }
    if (flag->read != NULL && !flag->read(options, (char *)options + flag->offset, value, why)) {
        return text_fail(why, "%s: %s", source.chars, why->chars);
    }
    if (flag->note != NULL) {
        say("note: %s has no effect: %s", source.chars, flag->note);
    }
    return true;
}

/* A launcher that a worker starts runs a job of its own, which that worker's gateway cannot serve.
 */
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
    *options = (struct options){
        .node_rank = -1,
        .master_port = -1,
        .is_host = -1,
        .last_call_ms = DEFAULT_LAST_CALL_MS,
        .signal_names = "SIGTERM,SIGINT,SIGHUP,SIGQUIT",
        .grace_ms = DEFAULT_GRACE_MS,
        .prefix_template = parse_env("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE"),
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
    options->join_timeout_ms = options->environment.timeout_ms;

    const char *grace = parse_env("TORCH_ELASTIC_SHUTDOWN_TIMEOUT");
    return grace == NULL || parse_duration(grace, &options->grace_ms, why) ||
           text_fail(why, "TORCH_ELASTIC_SHUTDOWN_TIMEOUT: %s", why->chars);
}

/* To the store, each task is a node with one worker. */
static bool settle_task(struct options *options, struct text *why)
{
    if (options->max_nodes > 0 || options->processes != 0 || options->node_rank >= 0) {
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
    int64_t number = options->master_port;
    if (port != NULL && !parse_integer(port, 0, UINT16_MAX, &number, why)) {
        return text_fail(why, "MASTER_PORT: %s", why->chars);
    }
    options->master_port = (int)number;
    return true;
}

bool options_are_static(const struct options *options)
{
    return options->per_task || options->backend == NULL ||
           strcasecmp(options->backend, "static") == 0;
}

static bool settle_nodes(struct options *options, struct text *why)
{
    options->min_nodes = MAX(options->min_nodes, 1);
    options->max_nodes = MAX(options->max_nodes, 1);
    if (options->standalone && options->min_nodes > 1) {
        return text_fail(why, "--standalone runs on one node, not %u; give --rdzv-endpoint instead",
                         options->min_nodes);
    }
    options->max_nodes = options->standalone ? 1 : options->max_nodes;
    if (options->node_rank < (int)options->max_nodes) {
        return true;
    }
    if (options_are_static(options)) {
        return text_fail(why, "--node-rank: %d is out of range for %u node%s; give 0 to %u",
                         options->node_rank, options->max_nodes, PLURAL(options->max_nodes),
                         options->max_nodes - 1);
    }
    say("note: --node-rank %d is out of range, so the store will choose", options->node_rank);
    options->node_rank = -1;
    return true;
}

/* Where each node has an srun of its own, their steps differ, yet none is a newer attempt. */
static void settle_attempt(struct options *options)
{
    const char *tasks = parse_env("SLURM_STEP_NUM_TASKS");
    if (tasks != NULL && strtoul(tasks, NULL, 10) < options->max_nodes) {
        options->environment.attempt[1] = 0;
    }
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

static void note_idle_flags(const struct options *options)
{
    bool has_master = options->master_addr != NULL || options->master_port >= 0;
    if (options->standalone && (options->endpoint != NULL || has_master)) {
        say("note: with --standalone, the endpoint and the master's address have no effect");
    } else if (options->endpoint != NULL && has_master && !options->master_on_rank0) {
        say("note: with --rdzv-endpoint, --master-addr and --master-port have no effect");
    }
    if (options->keep_survivors && options->max_restarts > 0) {
        say("note: with --keep-survivors, --max-restarts has no effect");
    }
    if ((options->stdout_filters != NULL && !tees(options, 1)) ||
        (options->stderr_filters != NULL && !tees(options, 2))) {
        say("note: the --duplicate flags have no effect on a stream without --tee");
    }
}

static bool settle(struct options *options, struct text *why)
{
    if (options->words[0] == NULL) {
        return text_fail(why, "there is no program to run; see muster-run --help");
    }
    if (options->module && (options->no_python || options->run_path)) {
        return text_fail(why, "--module does not go with --no-python or --run-path; give one");
    }
    if (options->id != NULL && strlen(options->id) > LONGEST_NAME) {
        return text_fail(why, "--rdzv-id: %s is too long; the most is %d bytes",
                         QUOTED(options->id), LONGEST_NAME);
    }
    if ((options->per_task && !settle_task(options, why)) || !settle_nodes(options, why)) {
        return false;
    }
    if (options->id != NULL && strcmp(options->id, "none") == 0) {
        options->id = NULL; /* torchrun's word for it, which scripts pass on. */
    }
    options->processes = options->processes != 0 ? options->processes : 1;
    options->role = options->role != NULL ? options->role : "default";
    settle_attempt(options);
    note_idle_flags(options);
    return true;
}

bool options_read(struct options *options, int argc, char **argv, struct text *why)
{
    const char *values[MOST_FLAGS] = {0};
    if (!collect_values(argc, argv, values, why) || !set_defaults(options, why)) {
        return false;
    }
    options->words = argv + optind;
    for (size_t i = 0; i < FLAG_COUNT; i++) {
        if (!apply(options, &FLAGS[i], values[i], why)) {
            return false;
        }
    }
    return settle(options, why);
}
