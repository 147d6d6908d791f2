/* The table of flags, the readers of their values, and the help. */
#include "run/flags.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/parse.h"
#include "run/output/say.h"
#include "run/process.h"

enum {
    MOST_NODES = 1 << 24,
    /* torchrun's, for when only one factor of the lease is given. */
    KEEP_ALIVE_MS = 5000,
    KEEP_ALIVE_ATTEMPTS = 3,
};

/* Takes the next item, without surrounding space, off a list. Empty items are passed over. */
static bool next_item(const char **list, char separator, struct phrase *item)
{
    while (**list != '\0') {
        const char *end = strchrnul(*list, separator);
        struct span span = span_trimmed(*list, (size_t)(end - *list));
        *list = *end != '\0' ? end + 1 : end;
        if (span.length > 0) {
            *item = phrase_of("%.*s", (int)span.length, span.chars);
            return true;
        }
    }
    return false;
}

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

/* The position of `word` among the choices, or -1. */
static int choose(const char *word, const char *choices, struct text *why)
{
    struct phrase choice;
    const char *rest = choices;
    for (int i = 0; next_item(&rest, ',', &choice); i++) {
        if (strcasecmp(word, choice.chars) == 0) {
            return i;
        }
    }
    text_fail(why, "%s is not one of %s", QUOTED(word), choices);
    return -1;
}

static bool parse_int(const char *string, int least, int most, int *value, struct text *why)
{
    int64_t wide = 0;
    if (!parse_integer(string, least, most, &wide, why)) {
        return false;
    }
    *value = (int)wide;
    return true;
}

static bool parse_truth(const char *string, bool *truth, struct text *why)
{
    int choice = choose(string, "0, 1, false, true, f, t, no, yes, n, y, off, on", why);
    *truth = choice % 2 == 1;
    return choice >= 0 ||
           text_fail(why, "%s is neither true nor false; use 1 or 0", QUOTED(string));
}

#define READER(name)                                                                               \
    static bool name(                                                                              \
        __attribute__((unused)) struct options *options, __attribute__((unused)) void *field,      \
        __attribute__((unused)) const char *value, __attribute__((unused)) struct text *why)

READER(read_switch)
{
    int64_t number = 0;
    if (!parse_integer(value, INT64_MIN, INT64_MAX, &number, why)) {
        return parse_truth(value, field, why);
    }
    *(bool *)field = number != 0;
    return true;
}

READER(read_string)
{
    *(const char **)field = value;
    return true;
}

/* An empty value leaves the default. */
READER(read_optional)
{
    return value[0] == '\0' || read_string(options, field, value, why);
}

READER(read_integer)
{
    return parse_int(value, -INT32_MAX, INT32_MAX, field, why);
}

READER(read_count)
{
    return parse_int(value, 0, INT32_MAX, field, why);
}

READER(read_port)
{
    return parse_int(value, 0, UINT16_MAX, field, why);
}

READER(read_duration)
{
    return parse_duration(value, field, why);
}

/* torchrun takes any float, such as 1e-2. */
READER(check_interval)
{
    char *end = NULL;
    return (strtod(value, &end) > 0 && *end == '\0') || parse_duration(value, &(uint32_t){0}, why);
}

READER(read_start_method)
{
    static char *const METHODS[] = {"spawn", "fork", "forkserver"};
    int choice = choose(value, "spawn, fork, forkserver", why);
    options->start_method = choice >= 0 ? METHODS[choice] : NULL;
    return choice >= 0;
}

READER(check_logs_specs)
{
    return strcmp(value, "default") == 0 ||
           text_fail(why,
                     "muster-run loads no Python plug-ins; use --log-dir, --redirects and --tee");
}

READER(refuse_completion)
{
    return text_fail(
        why, "muster-run has no completion script; in bash, try: complete -F _longopt muster-run");
}

READER(read_nodes)
{
    struct phrase least = phrase_of("%s", value);
    const char *most = cut_at(least.chars, ':');
    int min = 0;
    int max = 0;
    if (!parse_int(least.chars, 1, MOST_NODES, &min, why) ||
        !parse_int(most != NULL ? most : least.chars, min, MOST_NODES, &max, why)) {
        return text_fail(why, "%s, as in 4 or 2:4", why->chars);
    }
    options->min_nodes = (uint32_t)min;
    options->max_nodes = (uint32_t)max;
    return true;
}

READER(read_processes)
{
    static const int WORDS[] = {ONE_PER_CPU, ONE_PER_GPU, ONE_PER_XPU, ONE_PER_GPU_OR_CPU};
    int word = choose(value, "cpu, gpu, xpu, auto", why);
    if (word >= 0) {
        options->processes = WORDS[word];
        return true;
    }
    return parse_int(value, 1, MOST_PROCESSES, &options->processes, why) ||
           text_fail(why, "%s, or else use gpu, xpu, cpu or auto", why->chars);
}

READER(read_backend)
{
    options->backend = value;
    if (options->standalone) {
        return true; /* That flag is read first, and overrides any backend. */
    }
    if (strncmp(value, "etcd", strlen("etcd")) == 0) {
        return text_fail(why, "muster-run meets at a musterd, not at etcd; drop this flag and "
                              "point --rdzv-endpoint at a musterd or at one of the job's nodes");
    }
    return choose(value, "static, c10d, muster", why) >= 0;
}

struct keep_alive {
    uint32_t interval_ms;
    int attempts;
    bool given;
};

static bool read_setting(struct options *options, struct keep_alive *keep_alive, const char *key,
                         const char *value, struct text *why)
{
    if (strcmp(key, "is_host") == 0) {
        bool is_host = false;
        bool known = parse_truth(value, &is_host, why);
        options->is_host = is_host;
        return known;
    }
    if (strcmp(key, "join_timeout") == 0 || strcmp(key, "timeout") == 0) {
        return parse_duration(value, &options->join_timeout_ms, why);
    }
    if (strcmp(key, "last_call_timeout") == 0) {
        return parse_duration(value, &options->last_call_ms, why);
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

READER(read_settings)
{
    struct keep_alive keep_alive = {.interval_ms = KEEP_ALIVE_MS, .attempts = KEEP_ALIVE_ATTEMPTS};
    struct phrase key;
    while (next_item(&value, ',', &key)) {
        const char *setting = cut_at(key.chars, '=');
        if (setting == NULL || *setting == '\0') {
            return text_fail(why, "%s has no value; write KEY=VALUE,KEY=VALUE", QUOTED(key.chars));
        }
        if (!read_setting(options, &keep_alive, key.chars, setting, why)) {
            return text_fail(why, "%s: %s", key.chars, why->chars);
        }
    }
    if (keep_alive.given) {
        uint64_t lease_ms = (uint64_t)keep_alive.interval_ms * (uint64_t)keep_alive.attempts;
        options->lease_ms = (uint32_t)MIN(lease_ms, UINT32_MAX);
    }
    return true;
}

READER(read_restart_scope)
{
    int choice = choose(value, "job, rank", why);
    options->replaces_ranks = choice == 1;
    return choice >= 0;
}

READER(read_warm)
{
    static const char LETTERS[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    if (strcmp(value, "0") == 0 || strcmp(value, "1") == 0) {
        return read_switch(options, field, value, why);
    }
    for (const char *at = value;; at++) {
        size_t length = strspn(at, LETTERS);
        if (length == 0 || isdigit((uint8_t)*at) != 0 || strchr(".,", at[length]) == NULL) {
            return text_fail(why, "%s is not a list of modules; write it like torch,transformers",
                             QUOTED(value));
        }
        at += length;
        if (*at == '\0') {
            options->warm = true;
            options->warm_modules = value;
            return true;
        }
    }
}

READER(read_mpi)
{
    int wire = choose(value, "pmi, pmix", why);
    bool on = false;
    if (wire < 0 && !parse_truth(value, &on, why)) {
        return text_fail(why, "%s is not one of pmi, pmix, no", QUOTED(value));
    }
    options->mpi = wire >= 0 ? (enum mpi_flag)(MPI_FLAG_PMI + wire)
                   : on      ? MPI_FLAG_ON
                             : MPI_FLAG_OFF;
    return true;
}

READER(read_master)
{
    int choice = choose(value, "relay, rank0", why);
    options->master_on_rank0 = choice == 1;
    options->master_chosen = true;
    return choice >= 0;
}

READER(read_host)
{
    struct address *host = field;
    return value[0] == '\0' ||
           (address_parse(value, strlen(value), 0, host, why) &&
            (!host->is_unix || text_fail(why, "give a host name or an IP address")));
}

READER(read_networks)
{
    struct phrase item;
    while (next_item(&value, ',', &item)) {
        if (!networks_add(field, item.chars, why)) {
            return false;
        }
    }
    return true;
}

READER(read_binding)
{
    int choice = choose(value, "node, socket, exclusive, core-complex", why);
    options->binding = (enum binding)(BIND_NODE + choice);
    return choice >= 0;
}

READER(read_signals)
{
    options->signal_names = value;
    sigemptyset(&options->terminating);
    struct phrase name;
    while (next_item(&value, ',', &name)) {
        int signal = signal_by_name(name.chars);
        if (signal == 0) {
            return text_fail(why, "%s is not a signal; write it like SIGTERM", QUOTED(name.chars));
        }
        if (signal == SIGKILL || signal == SIGSTOP || signal == SIGCHLD || signal == SIGPIPE) {
            return text_fail(why, "%s cannot be forwarded; leave it out", SIGNAL_NAME(signal));
        }
        if (signal != SIGUSR1 && signal != SIGUSR2) {
            sigaddset(&options->terminating, signal);
        }
    }
    return true;
}

READER(read_streams)
{
    uint8_t *by_rank = field;
    struct phrase item = {""};
    next_item(&value, ',', &item); /* If there is none, the empty item is refused. */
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
    } while (next_item(&value, ',', &item));
    return true;
}

READER(read_shown_ranks)
{
    struct phrase item;
    for (bool first = true; next_item(&value, ',', &item); first = false) {
        int rank = 0;
        if (!parse_int(item.chars, INT32_MIN, INT32_MAX, &rank, why)) {
            return false;
        }
        if (first) {
            memset(options->muted, true, sizeof options->muted);
        }
        if (rank >= 0 && rank < MOST_PROCESSES) {
            options->muted[rank] = false;
        }
    }
    return true;
}

static void print_help(void)
{
    puts("Usage: muster-run [FLAG]... PROGRAM [ARGUMENT]...\n\n"
         "Starts this node's workers of a distributed job and watches over them, in place of\n"
         "torchrun. A Python script runs under Python, and anything else by itself.");
    for (const struct flag *flag = FLAGS; flag < FLAGS + FLAG_COUNT && flag->help != NULL; flag++) {
        if (flag->heading != NULL) {
            printf("\n%s:\n", flag->heading);
        }
        printf("  %-32s %s\n",
               PHRASE("%s--%s%s%s", flag->letter != 0 ? PHRASE("-%c, ", flag->letter) : "",
                      flag->name, flag->value_is_optional ? "" : " ",
                      flag->value != NULL ? flag->value : ""),
               flag->help);
    }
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

#define INTO(reader, member) .read = (reader), .offset = offsetof(struct options, member)

const struct flag FLAGS[] = {
    {"nnodes", "N|MIN:MAX", "how many nodes the job runs on (1)", .read = read_nodes,
     .heading = "The job"},
    {"nproc-per-node", "N", "workers on this node; also gpu, xpu, cpu or auto (1)",
     .read = read_processes},
    {"node-rank", "N", "pins this node's place; otherwise the store chooses",
     INTO(read_integer, node_rank)},
    {"rdzv-id", "NAME", "the job's name (MUSTER_JOB)", INTO(read_optional, id)},
    {"max-restarts", "N", "failures that the whole job may restart from (0)",
     INTO(read_count, max_restarts)},
    {"restart-scope", "job|rank", "what a failure restarts: every worker (job) or only the failed",
     .read = read_restart_scope, .own = true},
    {"warm", "[=MODULE,...]", "keep the next workers ready, with their packages imported",
     INTO(read_warm, warm), .value_is_optional = true, .own = true},
    {"hang-timeout", "TIME", "fail, naming the culprit, when a PyTorch collective waits so long",
     INTO(read_duration, hang_timeout_ms), .own = true},
    {"keep-survivors", NULL, "after a failure, let the other workers run on",
     INTO(read_switch, keep_survivors), .own = true},
    {"per-task", NULL, "run one worker, as one task of srun or mpirun", INTO(read_switch, per_task),
     .own = true},
    {"hostfile", "FILE", "start the job on each host in this file, through ssh",
     INTO(read_string, hostfile), .variable = VARIABLE_NONE, .own = true},
    {"export", "NAME,...", "more variables for those hosts, as in HF_HOME,WANDB_*",
     INTO(read_string, exported), .variable = VARIABLE_NONE, .own = true},

    {"rdzv-endpoint", "HOST:PORT", "the store; one is started if that is here and free",
     INTO(read_optional, endpoint), .heading = "The store"},
    {"master-addr", "HOST", "the same, as a static torchrun line gives it",
     INTO(read_string, master_addr)},
    {"master-port", "PORT", "its port (29500)", INTO(read_port, master_port)},
    {"standalone", NULL, "run on this node alone, whatever the endpoint",
     INTO(read_switch, standalone)},
    {"rdzv-backend", "NAME", "static, c10d or muster; all meet at the store", .read = read_backend},
    {"rdzv-conf", "KEY=VALUE,...", "such as join_timeout=600,last_call_timeout=30",
     .read = read_settings},

    {"module", NULL, "run PROGRAM as a Python module", .letter = 'm', INTO(read_switch, module),
     .heading = "The workers"},
    {"no-python", NULL, "execute PROGRAM itself, even a Python script",
     INTO(read_switch, no_python)},
    {"run-path", NULL, "run PROGRAM with Python's runpy.run_path()", INTO(read_switch, run_path)},
    {"mpi", "[=pmi|pmix|no]", "serve MPICH and Open MPI; on if the program links either",
     .read = read_mpi, .value_is_optional = true, .own = true},
    {"role", "NAME", "for ROLE_NAME and line prefixes (default)", INTO(read_string, role)},
    {"master", "relay|rank0", "who serves MASTER_ADDR: the launcher (relay) or rank 0's worker",
     .read = read_master, .own = true},
    {"master-allow", "CIDR,...", "also let these addresses use the store at MASTER_ADDR",
     INTO(read_networks, master_allow), .own = true},
    {"local-addr", "HOST", "how other nodes reach this one", INTO(read_host, local_addr)},
    {"check-nodes", NULL, "test the nodes in pairs first, and swap a bad one for a spare",
     INTO(read_switch, check_nodes), .own = true},
    {"no-hook", NULL, "do not load the hook into Python workers", INTO(read_switch, no_hook),
     .own = true},
    {"virtual-local-rank", NULL, "give each worker LOCAL_RANK=0 and one visible GPU",
     INTO(read_switch, virtual_local_rank)},
    {"numa-binding", "MODE", "node, socket, exclusive or core-complex", .read = read_binding},
    {"signals-to-handle", "LIST", "those that stop the job (SIGTERM,SIGINT,SIGHUP,SIGQUIT)",
     .read = read_signals},
    {"shutdown-timeout", "TIME", "from asking workers to stop until SIGKILL (30s)",
     INTO(read_duration, grace_ms)},

    {"log-dir", "DIR", "where logs and error files go", INTO(read_optional, log_dir),
     .heading = "Their output"},
    {"redirects", "STREAMS", "to files: 1 stdout, 2 stderr, 3 both; by rank 0:1,1:2", .letter = 'r',
     INTO(read_streams, redirected)},
    {"tee", "STREAMS", "to files and, with a prefix, to the console", .letter = 't',
     INTO(read_streams, teed)},
    {"log-line-prefix-template", "TEXT", "with ${role_name} ${local_rank} ${rank} ${hostname}",
     INTO(read_optional, prefix_template), .variable = VARIABLE_VERBATIM},
    {"local-ranks-filter", "LIST", "the local ranks that the console shows",
     .read = read_shown_ranks},
    {"duplicate-stdout-filters", "LIST", "copy teed lines with these to filtered_stdout.log",
     INTO(read_optional, stdout_filters), .variable = VARIABLE_VERBATIM},
    {"duplicate-stderr-filters", "LIST", "the same for filtered_stderr.log",
     INTO(read_optional, stderr_filters), .variable = VARIABLE_VERBATIM},

    {"monitor-interval", .value = "", .read = check_interval,
     .note = "muster-run learns of an exit as it happens"},
    {"start-method", .value = "", .read = read_start_method},
    {"event-log-handler", .value = "", .note = "muster-run loads no Python plug-ins"},
    {"logs-specs", .value = "", .read = check_logs_specs, .variable = VARIABLE_NONE},
    {"print-completion", .value = "", .read = refuse_completion, .variable = VARIABLE_NONE},
    {"help", .letter = 'h', .print = print_help, .variable = VARIABLE_NONE},
    {"version", .print = print_version, .variable = VARIABLE_NONE, .own = true},
};

const size_t FLAG_COUNT = LENGTH(FLAGS);

_Static_assert(LENGTH(FLAGS) <= MOST_FLAGS, "raise MOST_FLAGS");

struct phrase flag_with_underscores(const struct flag *flag)
{
    struct phrase spelt = phrase_of("%s", flag->name);
    for (char *dash = strchr(spelt.chars, '-'); dash != NULL; dash = strchr(dash, '-')) {
        *dash = '_';
    }
    return spelt;
}
