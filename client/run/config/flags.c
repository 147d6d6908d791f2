/* The launcher's table of flags, the readers of their values, and its help. */
#include "run/config/flags.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/parse.h"
#include "run/os/process.h"
#include "run/output/say.h"

enum {
    MOST_NODES = 1 << 24,
    /* torchrun's, for when only one factor of the lease is given. */
    KEEP_ALIVE_MS = 5000,
    KEEP_ALIVE_ATTEMPTS = 3,
};

/* The table points into this. A reader that sets several fields reaches the others here. */
static struct options options;

/* Ends `string` at the separator, and returns what followed it or NULL. */
static const char *cut_at(char *string, char separator)
{
    char *at = strchr(string, separator);
    if (at == NULL) {
        return NULL;
    }
    const char *rest = at + 1;
    while (at > string && at[-1] == ' ') {
        at--;
    }
    *at = '\0';
    return rest + strspn(rest, " ");
}

/* torchrun takes any number for a switch's variable. */
static bool read_switch(const char *value, void *field, struct text *why)
{
    int64_t number = 0;
    if (!parse_integer(value, INT64_MIN, INT64_MAX, &number, why)) {
        return parse_bool(value, field, why);
    }
    *(bool *)field = number != 0;
    return true;
}

/* An empty value leaves the default. */
static bool read_optional(const char *value, void *field, struct text *why)
{
    return value[0] == '\0' || flag_read_string(value, field, why);
}

static bool read_integer(const char *value, void *field, struct text *why)
{
    return parse_int(value, -INT32_MAX, INT32_MAX, field, why);
}

static bool read_count(const char *value, void *field, struct text *why)
{
    return parse_int(value, 0, INT32_MAX, field, why);
}

static bool read_port(const char *value, void *field, struct text *why)
{
    return parse_int(value, 0, UINT16_MAX, field, why);
}

/* torchrun takes any float, such as 1e-2. */
static bool check_interval(const char *value, void *field, struct text *why)
{
    (void)field;
    char *end = NULL;
    return (strtod(value, &end) > 0 && *end == '\0') || parse_duration(value, &(uint32_t){0}, why);
}

static bool read_start_method(const char *value, void *field, struct text *why)
{
    static char *const METHODS[] = {"spawn", "fork", "forkserver"};
    int choice = parse_choice(value, "spawn, fork, forkserver", why);
    *(char **)field = choice >= 0 ? METHODS[choice] : NULL;
    return choice >= 0;
}

static bool check_logs_specs(const char *value, void *field, struct text *why)
{
    (void)field;
    return strcmp(value, "default") == 0 ||
           text_fail(why,
                     "muster-run loads no Python plug-ins; use --log-dir, --redirects and --tee");
}

static bool refuse_completion(const char *value, void *field, struct text *why)
{
    (void)value;
    (void)field;
    return text_fail(
        why, "muster-run has no completion script; in bash, try: complete -F _longopt muster-run");
}

static bool read_nodes(const char *value, void *field, struct text *why)
{
    struct phrase least = phrase_of("%s", value);
    const char *most = cut_at(least.chars, ':');
    int min = 0;
    int max = 0;
    if (!parse_int(least.chars, 1, MOST_NODES, &min, why) ||
        !parse_int(most != NULL ? most : least.chars, min, MOST_NODES, &max, why)) {
        return text_fail(why, "%s, as in 4 or 2:4", why->chars);
    }
    *(uint32_t *)field = (uint32_t)min;
    options.max_nodes = (uint32_t)max;
    return true;
}

static bool read_processes(const char *value, void *field, struct text *why)
{
    static const int WORDS[] = {ONE_PER_CPU, ONE_PER_GPU, ONE_PER_XPU, ONE_PER_GPU_OR_CPU};
    int word = parse_choice(value, "cpu, gpu, xpu, auto", why);
    if (word >= 0) {
        *(int *)field = WORDS[word];
        return true;
    }
    return parse_int(value, 1, MOST_PROCESSES, field, why) ||
           text_fail(why, "%s, or else use gpu, xpu, cpu or auto", why->chars);
}

static bool read_backend(const char *value, void *field, struct text *why)
{
    *(const char **)field = value;
    if (options.standalone) {
        return true; /* That flag is read first, and overrides any backend. */
    }
    if (strncmp(value, "etcd", strlen("etcd")) == 0) {
        return text_fail(why, "muster-run meets at a musterd, not at etcd; drop this flag and "
                              "point --rdzv-endpoint at a musterd or at one of the job's nodes");
    }
    return parse_choice(value, "static, c10d, muster", why) >= 0;
}

struct keep_alive {
    uint32_t interval_ms;
    int attempts;
    bool given;
};

static bool read_setting(struct keep_alive *keep_alive, const char *key, const char *value,
                         struct text *why)
{
    if (strcmp(key, "is_host") == 0) {
        bool is_host = false;
        bool known = parse_bool(value, &is_host, why);
        options.is_host = is_host;
        return known;
    }
    if (strcmp(key, "join_timeout") == 0 || strcmp(key, "timeout") == 0) {
        return parse_duration(value, &options.join_timeout_ms, why);
    }
    if (strcmp(key, "last_call_timeout") == 0) {
        return parse_duration(value, &options.last_call_ms, why);
    }
    if (strcmp(key, "keep_alive_interval") == 0) {
        keep_alive->given = true;
        return parse_duration(value, &keep_alive->interval_ms, why);
    }
    if (strcmp(key, "keep_alive_max_attempt") == 0) {
        keep_alive->given = true;
        return parse_int(value, 1, INT32_MAX, &keep_alive->attempts, why);
    }
    say("note: %s in --rdzv-conf has no effect; muster-run reads is_host, join_timeout, timeout, "
        "last_call_timeout, keep_alive_interval and keep_alive_max_attempt",
        QUOTED(key));
    return true;
}

static bool read_settings(const char *value, void *field, struct text *why)
{
    struct keep_alive keep_alive = {.interval_ms = KEEP_ALIVE_MS, .attempts = KEEP_ALIVE_ATTEMPTS};
    struct phrase key;
    while (parse_next_item(&value, &key)) {
        const char *setting = cut_at(key.chars, '=');
        if (setting == NULL || *setting == '\0') {
            return text_fail(why, "%s has no value; write KEY=VALUE,KEY=VALUE", QUOTED(key.chars));
        }
        if (!read_setting(&keep_alive, key.chars, setting, why)) {
            return text_fail(why, "%s: %s", key.chars, why->chars);
        }
    }
    if (keep_alive.given) {
        uint64_t lease_ms = (uint64_t)keep_alive.interval_ms * (uint64_t)keep_alive.attempts;
        *(uint32_t *)field = (uint32_t)MIN(lease_ms, UINT32_MAX);
    }
    return true;
}

static bool read_restart_scope(const char *value, void *field, struct text *why)
{
    int choice = parse_choice(value, "job, rank", why);
    *(bool *)field = choice == 1;
    return choice >= 0;
}

static bool read_warm(const char *value, void *field, struct text *why)
{
    static const char LETTERS[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    if (strcmp(value, "0") == 0 || strcmp(value, "1") == 0) {
        return read_switch(value, field, why);
    }
    for (const char *at = value;; at++) {
        size_t length = strspn(at, LETTERS);
        if (length == 0 || isdigit((uint8_t)*at) != 0 || strchr(".,", at[length]) == NULL) {
            return text_fail(why, "%s is not a list of modules; write it like torch,transformers",
                             QUOTED(value));
        }
        at += length;
        if (*at == '\0') {
            options.warm = true;
            options.warm_modules = value;
            return true;
        }
    }
}

static bool read_mpi(const char *value, void *field, struct text *why)
{
    int wire = parse_choice(value, "pmi, pmix", why);
    bool on = false;
    if (wire < 0 && !parse_bool(value, &on, why)) {
        return text_fail(why, "%s is not one of pmi, pmix, no", QUOTED(value));
    }
    *(enum mpi_flag *)field = wire >= 0 ? (enum mpi_flag)(MPI_FLAG_PMI + wire)
                              : on      ? MPI_FLAG_ON
                                        : MPI_FLAG_OFF;
    return true;
}

static bool read_master(const char *value, void *field, struct text *why)
{
    int choice = parse_choice(value, "relay, rank0", why);
    *(bool *)field = choice == 1;
    options.master_chosen = true;
    return choice >= 0;
}

static bool read_host(const char *value, void *field, struct text *why)
{
    struct address *host = field;
    return value[0] == '\0' ||
           (address_parse(value, strlen(value), 0, host, why) &&
            (!host->is_unix || text_fail(why, "give a host name or an IP address")));
}

static bool read_networks(const char *value, void *field, struct text *why)
{
    struct phrase item;
    while (parse_next_item(&value, &item)) {
        if (!networks_add(field, item.chars, why)) {
            return false;
        }
    }
    return true;
}

static bool read_binding(const char *value, void *field, struct text *why)
{
    int choice = parse_choice(value, "node, socket, exclusive, core-complex", why);
    *(enum binding *)field = (enum binding)(BIND_NODE + choice);
    return choice >= 0;
}

static bool read_signals(const char *value, void *field, struct text *why)
{
    *(const char **)field = value;
    sigemptyset(&options.terminating);
    struct phrase name;
    while (parse_next_item(&value, &name)) {
        int signal = signal_by_name(name.chars);
        if (signal == 0) {
            return text_fail(why, "%s is not a signal; write it like SIGTERM", QUOTED(name.chars));
        }
        if (signal == SIGKILL || signal == SIGSTOP || signal == SIGCHLD || signal == SIGPIPE) {
            return text_fail(why, "%s cannot be forwarded; leave it out", SIGNAL_NAME(signal));
        }
        if (signal != SIGUSR1 && signal != SIGUSR2) {
            sigaddset(&options.terminating, signal);
        }
    }
    return true;
}

static bool read_streams(const char *value, void *field, struct text *why)
{
    uint8_t *by_rank = field;
    struct phrase item = {""};
    parse_next_item(&value, &item); /* If there is none, the empty item is refused. */
    do {
        const char *after_rank = cut_at(item.chars, ':');
        int rank = 0;
        int streams = 0;
        if (!parse_int(after_rank != NULL ? after_rank : item.chars, 0, 3, &streams, why) ||
            (after_rank != NULL && !parse_int(item.chars, 0, MOST_PROCESSES - 1, &rank, why))) {
            return text_fail(why,
                             "%s (1 is stdout, 2 stderr, 3 both; by local rank, as in 0:1,1:2)",
                             why->chars);
        }
        memset(by_rank + rank, streams, after_rank != NULL ? 1 : MOST_PROCESSES);
    } while (parse_next_item(&value, &item));
    return true;
}

static bool read_shown_ranks(const char *value, void *field, struct text *why)
{
    bool *muted = field;
    struct phrase item;
    for (bool first = true; parse_next_item(&value, &item); first = false) {
        int rank = 0;
        if (!parse_int(item.chars, INT32_MIN, INT32_MAX, &rank, why)) {
            return false;
        }
        if (first) {
            memset(muted, true, MOST_PROCESSES);
        }
        if (rank >= 0 && rank < MOST_PROCESSES) {
            muted[rank] = false;
        }
    }
    return true;
}

static void print_help(void)
{
    puts("Usage: muster-run [FLAG]... PROGRAM [ARGUMENT]...\n\n"
         "Starts this node's workers of a distributed job and watches over them, in place of\n"
         "torchrun. A Python script runs under Python, and anything else by itself.");
    flags_print_help(FLAGS, FLAG_COUNT, 31);
    puts("\nAlso --help and --version. Flags may be spelt with underscores, and PET_NNODES and\n"
         "the like give their defaults. A TIME is seconds, or has a unit: 500ms, 30s, 10m, 1h.\n"
         "MUSTER_ADDR names a standing store. MUSTER_TOKEN or MUSTER_TOKEN_FILE holds the job's\n"
         "token, and MUSTER_TLS_CA, MUSTER_TLS_CERT and MUSTER_TLS_KEY serve a tls:// address.\n"
         "The exit status is that of the first worker to fail.");
}

static void print_version(void)
{
    puts("muster-run " MUSTER_VERSION);
}

/* A row with `.extension` is Muster's own, so it must not spoil an abbreviation of torchrun's. */
const struct flag FLAGS[] = {
    {"nnodes", "N|MIN:MAX", read_nodes, &options.min_nodes,
     .help = "how many nodes the job runs on (1)", .heading = "The job"},
    {"nproc-per-node", "N", read_processes, &options.processes,
     .help = "workers on this node; also gpu, xpu, cpu or auto (1)"},
    {"node-rank", "N", read_integer, &options.node_rank,
     .help = "pins this node's place; otherwise the store chooses"},
    {"rdzv-id", "NAME", read_optional, &options.id, .help = "the job's name (MUSTER_JOB)"},
    {"max-restarts", "N", read_count, &options.max_restarts,
     .help = "failures that the whole job may restart from (0)"},
    {"restart-scope", "job|rank", read_restart_scope, &options.replaces_ranks,
     .help = "what a failure restarts: every worker (job) or only the failed", .extension = true},
    {"warm", "[=MODULE,...]", read_warm, &options.warm,
     .help = "keep the next workers ready, with their packages imported", .extension = true},
    {"hang-timeout", "TIME", flag_read_duration, &options.hang_timeout_ms,
     .help = "fail, naming the culprit, when a PyTorch collective waits so long",
     .extension = true},
    {"keep-survivors", NULL, read_switch, &options.keep_survivors,
     .help = "after a failure, let the other workers run on", .extension = true},
    {"per-task", NULL, read_switch, &options.per_task,
     .help = "run one worker, as one task of srun or mpirun", .extension = true},
    {"hostfile", "FILE", flag_read_string, &options.hostfile,
     .help = "start the job on each host in this file, through ssh", .variable = VARIABLE_NONE,
     .extension = true},
    {"export", "NAME,...", flag_read_string, &options.exported,
     .help = "more variables for those hosts, as in HF_HOME,WANDB_*", .variable = VARIABLE_NONE,
     .extension = true},

    {"rdzv-endpoint", "HOST:PORT", read_optional, &options.endpoint,
     .help = "the store; one is started if that is here and free", .heading = "The store"},
    {"master-addr", "HOST", flag_read_string, &options.master_addr,
     .help = "the same, as a static torchrun line gives it"},
    {"master-port", "PORT", read_port, &options.master_port, .help = "its port (29500)"},
    {"standalone", NULL, read_switch, &options.standalone,
     .help = "run on this node alone, whatever the endpoint"},
    {"rdzv-backend", "NAME", read_backend, &options.backend,
     .help = "static, c10d or muster; all meet at the store"},
    {"rdzv-conf", "KEY=VALUE,...", read_settings, &options.lease_ms,
     .help = "such as join_timeout=600,last_call_timeout=30"},

    {"module", NULL, read_switch, &options.module, .help = "run PROGRAM as a Python module",
     .letter = 'm', .heading = "The workers"},
    {"no-python", NULL, read_switch, &options.no_python,
     .help = "execute PROGRAM itself, even a Python script"},
    {"run-path", NULL, read_switch, &options.run_path,
     .help = "run PROGRAM with Python's runpy.run_path()"},
    {"mpi", "[=pmi|pmix|no]", read_mpi, &options.mpi,
     .help = "serve MPICH and Open MPI; on if the program links either", .extension = true},
    {"role", "NAME", flag_read_string, &options.role,
     .help = "for ROLE_NAME and line prefixes (default)"},
    {"master", "relay|rank0", read_master, &options.master_on_rank0,
     .help = "who serves MASTER_ADDR: the launcher (relay) or rank 0's worker", .extension = true},
    {"master-allow", "CIDR,...", read_networks, &options.master_allow,
     .help = "also let these addresses use the store at MASTER_ADDR", .extension = true},
    {"local-addr", "HOST", read_host, &options.local_addr,
     .help = "how other nodes reach this one"},
    {"check-nodes", NULL, read_switch, &options.check_nodes,
     .help = "test the nodes in pairs first, and swap a bad one for a spare", .extension = true},
    {"no-hook", NULL, read_switch, &options.no_hook,
     .help = "do not load the hook into Python workers", .extension = true},
    {"virtual-local-rank", NULL, read_switch, &options.virtual_local_rank,
     .help = "give each worker LOCAL_RANK=0 and one visible GPU"},
    {"numa-binding", "MODE", read_binding, &options.binding,
     .help = "node, socket, exclusive or core-complex"},
    {"signals-to-handle", "LIST", read_signals, &options.signal_names,
     .help = "those that stop the job (SIGTERM,SIGINT,SIGHUP,SIGQUIT)"},
    {"shutdown-timeout", "TIME", flag_read_duration, &options.grace_ms,
     .help = "from asking workers to stop until SIGKILL (30s)"},

    {"log-dir", "DIR", read_optional, &options.log_dir, .help = "where logs and error files go",
     .heading = "Their output"},
    {"redirects", "STREAMS", read_streams, &options.redirected,
     .help = "to files: 1 stdout, 2 stderr, 3 both; by rank 0:1,1:2", .letter = 'r'},
    {"tee", "STREAMS", read_streams, &options.teed,
     .help = "to files and, with a prefix, to the console", .letter = 't'},
    {"log-line-prefix-template", "TEXT", read_optional, &options.prefix_template,
     .help = "with ${role_name} ${local_rank} ${rank} ${hostname}", .variable = VARIABLE_VERBATIM},
    {"local-ranks-filter", "LIST", read_shown_ranks, &options.muted,
     .help = "the local ranks that the console shows"},
    {"duplicate-stdout-filters", "LIST", read_optional, &options.stdout_filters,
     .help = "copy teed lines with these to filtered_stdout.log", .variable = VARIABLE_VERBATIM},
    {"duplicate-stderr-filters", "LIST", read_optional, &options.stderr_filters,
     .help = "the same for filtered_stderr.log", .variable = VARIABLE_VERBATIM},

    {"monitor-interval", "", .read = check_interval},
    {"exit-barrier-timeout", .value = ""},
    {"start-method", "", read_start_method, .field = &options.start_method},
    {"event-log-handler", .value = ""},
    {"logs-specs", "", check_logs_specs, .variable = VARIABLE_NONE},
    {"print-completion", "", refuse_completion, .variable = VARIABLE_NONE},
    {"help", .print = print_help, .variable = VARIABLE_NONE},
    {"version", .print = print_version, .variable = VARIABLE_NONE, .extension = true},
};

const size_t FLAG_COUNT = LENGTH(FLAGS);

static struct command_line line = {"muster-run", SYNTAX_ARGPARSE, FLAGS, LENGTH(FLAGS),
                                   .variable_prefix = "PET_"};

char **run_flags_parse(char **argv, struct text *why)
{
    if (!flags_parse(&line, argv, why)) {
        return NULL;
    }
    char **words = line.operands;
    if (words[0] == NULL) {
        text_fail(why, "there is no program to run; see muster-run --help");
        return NULL;
    }
    /* argparse drops one "--", whether it comes just before the program or just after it. */
    if (!line.has_separator && words[1] != NULL && strcmp(words[1], "--") == 0) {
        words[1] = words[0];
        words++;
    }
    return words;
}

static void note_if_given(const char *name, const char *reason)
{
    struct phrase source = flags_source(&line, name);
    if (source.chars[0] != '\0') {
        say("note: %s has no effect: %s", source.chars, reason);
    }
}

bool run_flags_read(struct options *settings, struct text *why)
{
    options = *settings;
    if (!flags_read(&line, why)) {
        return false;
    }
    note_if_given("monitor-interval", "muster-run learns of an exit as it happens");
    note_if_given("exit-barrier-timeout", "muster-run stays until the job has ended");
    note_if_given("event-log-handler", "muster-run loads no Python plug-ins");
    options.flag_values = line.values;
    *settings = options;
    return true;
}
