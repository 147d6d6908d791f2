/* musterd's table of flags, their readers, and the checks between them. */
#include "server/options.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/flags.h"
#include "base/parse.h"
#include "base/variables.h"
#include "server/capacity.h"
#include "server/systemd.h"

enum {
    EXIT_USAGE = 2,
    LARGEST_SIZE = 1 << 30
};

#define VARIABLE_PREFIX "MUSTERD_"

static struct server_options options;

static bool read_addresses(const char *value, void *field, struct text *why)
{
    struct addresses *addresses = field;
    struct address *list = NULL;
    size_t count = 0;
    if (!address_parse_list(value, &list, &count, why)) {
        return false;
    }
    bool fits = addresses->count + count <= MOST_LISTENERS;
    if (fits) {
        memcpy(addresses->items + addresses->count, list, count * sizeof *list);
        addresses->count += count;
    }
    free(list);
    return fits || text_fail(why, "give at most %d addresses", MOST_LISTENERS);
}

/* Without a port of its own, an address would take the one that clients expect the store on. */
static bool read_web_addresses(const char *value, void *field, struct text *why)
{
    struct addresses *addresses = field;
    bool read = read_addresses(value, addresses, why);
    for (size_t i = 0; i < addresses->count && read; i++) {
        read = addresses->items[i].port != DEFAULT_PORT ||
               text_fail(why, "give HOST:PORT with a port other than the store's, such as 29680");
    }
    return read;
}

static bool read_descriptor(const char *value, void *field, struct text *why)
{
    struct descriptors *descriptors = field;
    return descriptors->count < MOST_LISTENERS
               ? parse_int(value, 0, INT_MAX, &descriptors->items[descriptors->count++], why)
               : text_fail(why, "give at most %d descriptors", MOST_LISTENERS);
}

static bool read_count(const char *value, void *field, struct text *why)
{
    int64_t count = 0;
    if (!parse_integer(value, 1, LARGEST_SIZE, &count, why)) {
        return false;
    }
    *(uint64_t *)field = (uint64_t)count;
    return true;
}

static bool read_size(const char *value, void *field, struct text *why)
{
    uint64_t *bytes = field;
    return parse_size(value, bytes, why) &&
           ((*bytes >= 1 && *bytes <= LARGEST_SIZE) ||
            text_fail(why, "%s is out of range; give 1 to 1G", QUOTED(value)));
}

static bool read_total(const char *value, void *field, struct text *why)
{
    uint64_t *bytes = field;
    return parse_size(value, bytes, why) && (*bytes > 0 || text_fail(why, "give more than 0"));
}

static bool read_memory(const char *value, void *field, struct text *why)
{
    uint64_t *bytes = field;
    return parse_size(value, bytes, why) &&
           (*bytes >= 1 << 20 ||
            text_fail(why, "%s is less than 1M; give a unit, as in 512M or 4G", QUOTED(value)));
}

static bool read_level(const char *value, void *field, struct text *why)
{
    return log_parse_level(value, field, why);
}

static bool read_format(const char *value, void *field, struct text *why)
{
    return log_parse_format(value, field, why);
}

static bool read_name(const char *value, void *field, struct text *why)
{
    *(const char **)field = value;
    return value[0] != '\0' || text_fail(why, "the name is empty");
}

static bool read_folder(const char *value, void *field, struct text *why)
{
    return read_name(value, field, why) && parse_folder(value, why);
}

static void print_help(void);

static void print_version(void)
{
    puts("musterd " MUSTER_VERSION);
}

static const struct flag FLAGS[] = {
    {"listen", "ADDR", read_addresses, &options.listen,
     .help = "HOST:PORT, [IPV6]:PORT or unix:PATH; may be repeated (127.0.0.1:29600)",
     .repeatable = true},
    {"listen-fd", "N", read_descriptor, &options.listen_fds,
     .help = "serve an inherited listening socket; may be repeated", .repeatable = true},
    {"torch-listen", "ADDR", read_addresses, &options.torch_listen,
     .help = "serve PyTorch's TCPStore protocol: one keyspace, no authentication",
     .repeatable = true},
    {"http", "ADDR", read_web_addresses, &options.http,
     .help = "serve the live page, metrics and probes; may be repeated", .repeatable = true},
    {"http-timeout", "TIME", flag_read_positive_duration, &options.http_timeout_ms,
     .help = "close an HTTP connection after this long without a request (20s)"},
    {"token-file", "FILE", read_name, &options.auth.token_file,
     .help = "admit only the secrets in this file, and tokens made from them"},
    {"insecure", NULL, flag_read_bool, &options.auth.insecure,
     .help = "without tokens, serve any user and any host"},
    {"tls-cert", "FILE", read_name, &options.auth.tls.cert,
     .help = "speak TLS on TCP sockets, with this PEM certificate and its chain"},
    {"tls-key", "FILE", read_name, &options.auth.tls.key,
     .help = "its private key (in the same file)"},
    {"tls-client-ca", "FILE", read_name, &options.auth.tls.ca,
     .help = "demand client certificates signed by one of these"},
    {"data-dir", "DIR", read_folder, &options.data_dir,
     .help = "keep the state here ($STATE_DIRECTORY, or under ~/.local/state/muster)"},
    {"salvage", "FILE", read_name, &options.salvage,
     .help = "serve nobody: write what is whole in --data-dir to this new backup"},
    {"in-memory", NULL, flag_read_bool, &options.in_memory,
     .help = "keep nothing on disk: a restart loses every job"},
    {"etcd", "URL,...", etcd_read_urls, &options.etcd.urls,
     .help = "keep the state in etcd, where several stores elect a leader", .repeatable = true},
    {"advertise", "ADDR", etcd_read_advertised, &options.etcd.advertised,
     .help = "where standbys send clients while this store leads (from --listen)"},
    {"etcd-prefix", "KEY", etcd_read_prefix, &options.etcd.prefix,
     .help = "stores with the same one stand in for each other (/muster/)"},
    {"etcd-lease", "TIME", etcd_read_lease, &options.etcd.lease_ms,
     .help = "replace a leader that has been silent for this long (5s)"},
    {"etcd-compact", "WHEN", etcd_read_compaction, &options.etcd.compaction,
     .help = "drop etcd's history: always, never, or auto, unless it is shared (auto)"},
    {"etcd-ca", "FILE", read_name, &options.etcd.ca_file,
     .help = "trust these for etcd (the system's roots)"},
    {"etcd-cert", "FILE", read_name, &options.etcd.cert_file,
     .help = "show this certificate to etcd"},
    {"etcd-key", "FILE", read_name, &options.etcd.key_file,
     .help = "its private key (in the same file)"},
    {"etcd-login-file", "FILE", read_name, &options.etcd.login_file,
     .help = "holds USER:PASSWORD for etcd"},
    {"backlog", "N", read_count, &options.backlog,
     .help = "clients that may queue to connect (net.core.somaxconn)"},
    {"job-ttl", "TIME", flag_read_duration, &options.core.job_ttl_ms,
     .help = "remove a job and its keys after this long without clients (0: never)"},
    {"private", "JOB", read_name, &options.core.only_job,
     .help = "serve only this job, as muster-run's own store does"},
    {"handover-fd", "N", read_descriptor, &options.handover_fds,
     .help = "with --private, pass PyTorch's connections to muster-run over this socket",
     .repeatable = true},
    {"log-level", "LEVEL", read_level, &options.log_level,
     .help = "debug, info, warning or error (info)"},
    {"log-format", "FORMAT", read_format, &options.log_format, .help = "text or json (text)"},
    {"max-key-bytes", "SIZE", read_size, &options.core.limits.key_bytes,
     .help = "largest key (16K)"},
    {"max-value-bytes", "SIZE", read_size, &options.core.limits.value_bytes,
     .help = "largest value, or data of one rank (16M)"},
    {"max-frame-bytes", "SIZE", read_size, &options.core.limits.frame_bytes,
     .help = "largest request (64M)"},
    {"max-reply-bytes", "SIZE", read_size, &options.core.limits.reply_bytes,
     .help = "largest allgather, multi-get or list (512M)"},
    {"max-world-size", "N", read_count, &options.core.limits.world_size,
     .help = "most ranks in a job (4194304)"},
    {"max-job-keys", "N", read_count, &options.core.limits.job_keys,
     .help = "most keys and queue items of a job (268435456)"},
    {"max-job-bytes", "SIZE", read_total, &options.core.limits.job_bytes,
     .help = "most bytes in the keys and values of a job (64G)"},
    {"max-job-groups", "N", read_count, &options.core.limits.groups,
     .help = "most groups from splits in a job (16777216)"},
    {"max-job-waits", "N", read_count, &options.core.limits.waits,
     .help = "most waiting requests of a job (16777216)"},
    {"max-job-clients", "N", read_count, &options.core.limits.sessions,
     .help = "most clients of a job (8388608)"},
    {"max-client-requests", "N", read_count, &options.core.limits.calls,
     .help = "most unfinished requests of a client (1048576)"},
    {"max-jobs", "N", read_count, &options.core.limits.jobs, .help = "most jobs (65536)"},
    {"max-memory", "SIZE", read_memory, &options.core.limits.memory_bytes,
     .help = "memory that jobs share (half of what the system allows)"},
    {"max-journal", "SIZE", read_memory, &options.core.limits.journal_bytes,
     .help = "journal that jobs share (its disk, or 2/5 of etcd's quota)"},
    {"max-connections", "N", read_count, &options.core.limits.connections,
     .help = "connections that jobs share (the limit on open files, less 256)"},
    {"max-handshake-time", "TIME", flag_read_positive_duration, &options.core.limits.handshake_ms,
     .help = "longest from connecting to a hello (1m)"},
    {"max-frame-time", "TIME", flag_read_positive_duration, &options.core.limits.frame_ms,
     .help = "longest from the first byte of a request to its last (5m)"},
    {"max-stall-time", "TIME", flag_read_positive_duration, &options.core.limits.stall_ms,
     .help = "longest that a client may read none of its replies (5m)"},
    {"max-log-repeats", "N", read_count, &options.log_repeats,
     .help = "most like log lines in 10 s (20)"},
    {"help", .print = print_help, .variable = VARIABLE_NONE},
    {"version", .print = print_version, .variable = VARIABLE_NONE, .letter = 'V'},
};

static void print_help(void)
{
    puts("Usage: musterd [FLAG]...\n"
         "Holds the keys, ranks, barriers and groups of distributed training jobs.\n");
    flags_print_help(FLAGS, LENGTH(FLAGS), 25);
    puts(
        "  --help, --version\n\n"
        "A TIME is seconds, or has a unit: 500ms, 30s, 10m, 1h.\n"
        "A SIZE is bytes, or ends in K, M, G or T.\n"
        "A flag that is not given is read from the environment: --job-ttl from MUSTERD_JOB_TTL.\n"
        "SIGHUP reloads the secrets and certificates, as does a change of their files.\n"
        "SIGTERM and SIGINT stop the store. After SIGUSR1 it stops when its last client has gone.");
}

static bool is_misspelt(const char *variable)
{
    /* Kubernetes describes a service named musterd in variables such as MUSTERD_SERVICE_HOST. */
    bool known = strncmp(variable, VARIABLE_PREFIX, strlen(VARIABLE_PREFIX)) != 0 ||
                 strstr(variable, "_SERVICE_") != NULL || strstr(variable, "_PORT") != NULL;
    for (size_t i = 0; i < LENGTH(FLAGS) && !known; i++) {
        known = FLAGS[i].variable != VARIABLE_NONE &&
                strcmp(variable, flag_variable_name(VARIABLE_PREFIX, &FLAGS[i]).chars) == 0;
    }
    return !known;
}

/* A store that ignored MUSTERD_TLS_CRT or MUSTERD_TOKENFILE would serve in the open. */
static bool check_spelling(struct text *why)
{
    for (char **entry = environ; *entry != NULL; entry++) {
        struct phrase variable = phrase_escaped(*entry, strcspn(*entry, "="), "");
        if (is_misspelt(variable.chars) && parse_env(variable.chars) != NULL) {
            return text_fail(why, "%s names no flag; correct it or unset it", variable.chars);
        }
    }
    return true;
}

void options_log_limits(void)
{
    for (const struct flag *flag = FLAGS; flag < FLAGS + LENGTH(FLAGS); flag++) {
        const void *field = flag->field;
        if (strncmp(flag->name, "max-", strlen("max-")) != 0) {
            continue;
        }
        if (flag->read == flag_read_positive_duration) {
            log_line(LOG_DEBUG, "--%s is %.10g s", flag->name, *(const uint32_t *)field / 1000.0);
        } else {
            log_line(LOG_DEBUG, "--%s is %" PRIu64, flag->name, *(const uint64_t *)field);
        }
    }
}

/* A member whose data fits a value but not a frame could not take its turn in a collective. */
static bool fit_frame(struct core_limits *limits, struct text *why)
{
    enum {
        HEADROOM = 4096
    };
    if (limits->frame_bytes == CORE_DEFAULT_LIMITS.frame_bytes) {
        /* A compare-and-set carries a key and two values. */
        limits->frame_bytes = MIN(MAX(limits->frame_bytes, 3 * limits->value_bytes), INT32_MAX);
    }
    return limits->frame_bytes >= limits->value_bytes + HEADROOM ||
           text_fail(why,
                     "--max-frame-bytes: a request must hold a value of %" PRIu64
                     " bytes and 4K more; raise it, or lower --max-value-bytes",
                     limits->value_bytes);
}

static bool read_flags(char **argv, struct text *why)
{
    static struct command_line line = {"musterd", SYNTAX_POSIX, FLAGS, .flag_count = LENGTH(FLAGS)};
    if (!flags_parse(&line, argv, why)) {
        return false;
    }
    if (line.operand_count > 0) {
        return text_fail(why, "unexpected argument %s; addresses follow --listen",
                         QUOTED(line.operands[0]));
    }
    /* A launcher's own store must not take over the port or the data of the machine's. */
    if (flags_source(&line, "private").chars[0] != '\0') {
        return flags_read(&line, why);
    }
    line.variable_prefix = VARIABLE_PREFIX;
    return check_spelling(why) && variables_check(VARIABLE_PREFIX, NULL, why) &&
           variables_check("MUSTER_TOKEN", NULL, why) && flags_read(&line, why) &&
           systemd_take_sockets(&options, why);
}

/* A private store knows its job's launchers by their joins, which other protocols lack. */
static bool check_private(struct text *why)
{
    return options.core.only_job == NULL || options.http.count + options.torch_listen.count == 0 ||
           text_fail(why, "--http and --torch-listen need a standing store; leave out --private");
}

static bool check_storage(struct text *why)
{
    if (options.data_dir != NULL && options.etcd.urls.count > 0) {
        return text_fail(why,
                         "--data-dir and --etcd are two places for one state; give one of them");
    }
    if (options.in_memory && (options.data_dir != NULL || options.etcd.urls.count > 0)) {
        return text_fail(why,
                         "--in-memory keeps nothing, but %s keeps the state; give one of "
                         "them, as a flag or as a variable",
                         options.data_dir != NULL ? "--data-dir" : "--etcd");
    }
    if (options.salvage != NULL && options.data_dir == NULL) {
        return text_fail(why, "--salvage reads a data folder; name it with --data-dir");
    }
    return etcd_check(&options.etcd, options.auth.insecure, why);
}

const struct server_options *options_read(char **argv)
{
    options = (struct server_options){
        .http_timeout_ms = 20 * 1000,
        .backlog = LARGEST_SIZE,
        .etcd = ETCD_DEFAULTS,
        .log_level = LOG_INFO,
        .log_repeats = 20,
        .core = {.limits = CORE_DEFAULT_LIMITS},
    };
    /* The other half is for the journal's copies, for decoding, and for the allocator's waste. */
    options.core.limits.memory_bytes = capacity_memory() / 2;
    options.core.limits.connections = capacity_connections();
    struct text why;
    if (!read_flags(argv, &why) || !check_private(&why) || !check_storage(&why) ||
        !fit_frame(&options.core.limits, &why)) {
        fprintf(stderr, "musterd: %s\nSee `musterd --help`.\n", why.chars);
        exit(EXIT_USAGE);
    }
    if (options.listen.count == 0 && options.listen_fds.count == 0) {
        options.listen.items[options.listen.count++] =
            (struct address){.name = "127.0.0.1", .port = DEFAULT_PORT};
    }
    return &options;
}
