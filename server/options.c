#include "server/options.h"

#include <ctype.h>
#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "base/parse.h"
#include "base/variables.h"
#include "server/capacity.h"
#include "server/systemd.h"

enum {
    EXIT_USAGE = 2,
    LARGEST_SIZE = 1 << 30
};

#define VARIABLE_PREFIX "MUSTERD_"

struct flag {
    const char *name;
    const char *argument; /* NULL for a switch, which sets a bool and needs no `read`. */
    bool (*read)(const char *value, void *field, struct text *why);
    size_t offset;
    const char *help;
};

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
    int64_t fd = 0;
    if (descriptors->count == MOST_LISTENERS) {
        return text_fail(why, "give at most %d descriptors", MOST_LISTENERS);
    }
    if (!parse_integer(value, 0, INT_MAX, &fd, why)) {
        return false;
    }
    descriptors->items[descriptors->count++] = (int)fd;
    return true;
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

static bool read_duration(const char *value, void *field, struct text *why)
{
    return parse_duration(value, field, why);
}

static bool read_timeout(const char *value, void *field, struct text *why)
{
    uint32_t *ms = field;
    return parse_duration(value, ms, why) && (*ms > 0 || text_fail(why, "give more than 0"));
}

static bool read_level(const char *value, void *field, struct text *why)
{
    return log_parse_level(value, field, why);
}

static bool read_format(const char *value, void *field, struct text *why)
{
    return log_parse_format(value, field, why);
}

static bool read_switch(const char *value, void *field, struct text *why)
{
    static const char *const WORDS[] = {"0", "1", "false", "true", "no", "yes", "off", "on"};
    for (size_t i = 0; i < LENGTH(WORDS); i++) {
        if (strcasecmp(value, WORDS[i]) == 0) {
            *(bool *)field = i % 2 == 1;
            return true;
        }
    }
    return text_fail(why, "%s is neither true nor false", QUOTED(value));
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

#define AT(field) offsetof(struct options, field)

static const struct flag FLAGS[] = {
    {"listen", "ADDR", read_addresses, AT(listen),
     "HOST:PORT, [IPV6]:PORT or unix:PATH; may be repeated (127.0.0.1:29600)"},
    {"listen-fd", "N", read_descriptor, AT(listen_fds),
     "serve an inherited listening socket; may be repeated"},
    {"torch-listen", "ADDR", read_addresses, AT(torch_listen),
     "serve PyTorch's TCPStore protocol: one keyspace, no authentication"},
    {"http", "ADDR", read_web_addresses, AT(http),
     "serve the live page, metrics and probes; may be repeated"},
    {"http-timeout", "TIME", read_timeout, AT(http_timeout_ms),
     "close an HTTP connection after this long without a request (20s)"},
    {"token-file", "FILE", read_name, AT(guard.token_file),
     "admit only the secrets in this file, and tokens made from them"},
    {"insecure", NULL, NULL, AT(guard.insecure), "without tokens, serve any user and any host"},
    {"tls-cert", "FILE", read_name, AT(guard.tls.cert),
     "speak TLS on TCP sockets, with this PEM certificate and its chain"},
    {"tls-key", "FILE", read_name, AT(guard.tls.key), "its private key (in the same file)"},
    {"tls-client-ca", "FILE", read_name, AT(guard.tls.ca),
     "demand client certificates signed by one of these"},
    {"data-dir", "DIR", read_folder, AT(data_dir),
     "keep the state here ($STATE_DIRECTORY, or under ~/.local/state/muster)"},
    {"salvage", "FILE", read_name, AT(salvage),
     "serve nobody: write what is whole in --data-dir to this new backup"},
    {"in-memory", NULL, NULL, AT(in_memory), "keep nothing on disk: a restart loses every job"},
    {"etcd", "URL,...", etcd_read_urls, AT(etcd.urls),
     "keep the state in etcd, where several stores elect a leader"},
    {"advertise", "ADDR", etcd_read_advertised, AT(etcd.advertised),
     "where standbys send clients while this store leads (from --listen)"},
    {"etcd-prefix", "KEY", etcd_read_prefix, AT(etcd.prefix),
     "stores with the same one stand in for each other (/muster/)"},
    {"etcd-lease", "TIME", etcd_read_lease, AT(etcd.lease_ms),
     "replace a leader that has been silent for this long (5s)"},
    {"etcd-compact", "WHEN", etcd_read_compaction, AT(etcd.compaction),
     "drop etcd's history: always, never, or auto, unless it is shared (auto)"},
    {"etcd-ca", "FILE", read_name, AT(etcd.ca_file), "trust these for etcd (the system's roots)"},
    {"etcd-cert", "FILE", read_name, AT(etcd.cert_file), "show this certificate to etcd"},
    {"etcd-key", "FILE", read_name, AT(etcd.key_file), "its private key (in the same file)"},
    {"etcd-login-file", "FILE", read_name, AT(etcd.login_file), "holds USER:PASSWORD for etcd"},
    {"backlog", "N", read_count, AT(backlog),
     "clients that may queue to connect (net.core.somaxconn)"},
    {"job-ttl", "TIME", read_duration, AT(core.job_ttl_ms),
     "remove a job and its keys after this long without clients (0: never)"},
    {"private", "JOB", read_name, AT(core.only_job),
     "serve only this job, as muster-run's own store does"},
    {"handover-fd", "N", read_descriptor, AT(handover_fds),
     "with --private, pass PyTorch's connections to muster-run over this socket"},
    {"log-level", "LEVEL", read_level, AT(log_level), "debug, info, warning or error (info)"},
    {"log-format", "FORMAT", read_format, AT(log_format), "text or json (text)"},
    {"max-key-bytes", "SIZE", read_size, AT(core.limits.key_bytes), "largest key (16K)"},
    {"max-value-bytes", "SIZE", read_size, AT(core.limits.value_bytes),
     "largest value, or data of one rank (16M)"},
    {"max-frame-bytes", "SIZE", read_size, AT(core.limits.frame_bytes), "largest request (64M)"},
    {"max-reply-bytes", "SIZE", read_size, AT(core.limits.reply_bytes),
     "largest allgather, multi-get or list (512M)"},
    {"max-world-size", "N", read_count, AT(core.limits.world_size),
     "most ranks in a job (4194304)"},
    {"max-job-keys", "N", read_count, AT(core.limits.job_keys),
     "most keys and queue items of a job (268435456)"},
    {"max-job-bytes", "SIZE", read_total, AT(core.limits.job_bytes),
     "most bytes in the keys and values of a job (64G)"},
    {"max-job-groups", "N", read_count, AT(core.limits.groups),
     "most groups from splits in a job (16777216)"},
    {"max-job-waits", "N", read_count, AT(core.limits.waits),
     "most waiting requests of a job (16777216)"},
    {"max-job-clients", "N", read_count, AT(core.limits.sessions),
     "most clients of a job (8388608)"},
    {"max-client-requests", "N", read_count, AT(core.limits.calls),
     "most unfinished requests of a client (1048576)"},
    {"max-jobs", "N", read_count, AT(core.limits.jobs), "most jobs (65536)"},
    {"max-memory", "SIZE", read_memory, AT(core.limits.memory_bytes),
     "memory that jobs share (half of what the system allows)"},
    {"max-journal", "SIZE", read_memory, AT(core.limits.journal_bytes),
     "journal that jobs share (its disk, or 2/5 of etcd's quota)"},
    {"max-connections", "N", read_count, AT(core.limits.connections),
     "connections that jobs share (the limit on open files, less 256)"},
    {"max-handshake-time", "TIME", read_timeout, AT(core.limits.handshake_ms),
     "longest from connecting to a hello (1m)"},
    {"max-frame-time", "TIME", read_timeout, AT(core.limits.frame_ms),
     "longest from the first byte of a request to its last (5m)"},
    {"max-stall-time", "TIME", read_timeout, AT(core.limits.stall_ms),
     "longest that a client may read none of its replies (5m)"},
    {"max-log-repeats", "N", read_count, AT(log_repeats), "most like log lines in 10 s (20)"},
};

static void print_help(void)
{
    puts("Usage: musterd [FLAG]...\n"
         "Holds the keys, ranks, barriers and groups of distributed training jobs.\n");
    for (const struct flag *flag = FLAGS; flag < FLAGS + LENGTH(FLAGS); flag++) {
        printf("  --%-24s %s\n",
               PHRASE("%s %s", flag->name, flag->argument != NULL ? flag->argument : ""),
               flag->help);
    }
    puts(
        "  --help, --version\n\n"
        "A TIME is seconds, or has a unit: 500ms, 30s, 10m, 1h.\n"
        "A SIZE is bytes, or ends in K, M, G or T.\n"
        "A flag that is not given is read from the environment: --job-ttl from MUSTERD_JOB_TTL.\n"
        "SIGHUP reloads the secrets and certificates, as does a change of their files.\n"
        "SIGTERM and SIGINT stop the store. After SIGUSR1 it stops when its last client has gone.");
}

static int usage_error(const char *problem)
{
    fprintf(stderr, "musterd: %s\nSee `musterd --help`.\n", problem);
    return EXIT_USAGE;
}

static bool set_flag(const struct flag *flag, const char *value, struct options *options,
                     struct text *why)
{
    void *field = (char *)options + flag->offset;
    return flag->argument != NULL ? flag->read(value, field, why) : read_switch(value, field, why);
}

static struct phrase variable_of(const struct flag *flag)
{
    struct phrase name = phrase_of(VARIABLE_PREFIX "%s", flag->name);
    for (char *at = name.chars; *at != '\0'; at++) {
        *at = (char)(*at == '-' ? '_' : toupper(*at));
    }
    return name;
}

static bool is_misspelt(const char *variable)
{
    /* Kubernetes describes a service named musterd in variables such as MUSTERD_SERVICE_HOST. */
    bool known = strncmp(variable, VARIABLE_PREFIX, strlen(VARIABLE_PREFIX)) != 0 ||
                 strstr(variable, "_SERVICE_") != NULL || strstr(variable, "_PORT") != NULL;
    for (size_t i = 0; i < LENGTH(FLAGS) && !known; i++) {
        known = strcmp(variable, variable_of(&FLAGS[i]).chars) == 0;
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

static bool read_environment(const bool given[LENGTH(FLAGS)], struct options *options,
                             struct text *why)
{
    if (!check_spelling(why) || !variables_check(VARIABLE_PREFIX, NULL, why) ||
        !variables_check("MUSTER_TOKEN", NULL, why)) {
        return false;
    }
    for (size_t i = 0; i < LENGTH(FLAGS); i++) {
        struct phrase variable = variable_of(&FLAGS[i]);
        const char *value = given[i] ? NULL : parse_env_trimmed(variable.chars);
        if (value != NULL && !set_flag(&FLAGS[i], value, options, why)) {
            return text_fail(why, "%s: %s", variable.chars, why->chars);
        }
    }
    return true;
}

void options_log_limits(const struct options *options)
{
    for (const struct flag *flag = FLAGS; flag < FLAGS + LENGTH(FLAGS); flag++) {
        const void *field = (const char *)options + flag->offset;
        if (strncmp(flag->name, "max-", strlen("max-")) != 0) {
            continue;
        }
        if (flag->read == read_timeout) {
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

/* getopt_long() takes any prefix that is unique, which a flag of a later release could spoil. */
static bool is_abbreviated(const char *word, const struct option *known)
{
    if (strncmp(word, "--", 2) != 0) {
        return false;
    }
    size_t length = strcspn(word + 2, "=");
    while (known->name != NULL &&
           (strlen(known->name) != length || strncmp(known->name, word + 2, length) != 0)) {
        known++;
    }
    return known->name == NULL;
}

int options_read(int argc, char **argv, struct options *options)
{
    enum {
        HELP = 'h',
        VERSION = 'V',
        FIRST_FLAG = 256
    };
    *options = (struct options){
        .http_timeout_ms = 20 * 1000,
        .backlog = LARGEST_SIZE,
        .etcd = ETCD_DEFAULTS,
        .log_level = LOG_INFO,
        .log_repeats = 20,
        .core = {.limits = CORE_DEFAULT_LIMITS},
    };
    /* The other half is for the journal's copies, for decoding, and for the allocator's waste. */
    options->core.limits.memory_bytes = capacity_memory() / 2;
    options->core.limits.connections = capacity_connections();
    struct option known[LENGTH(FLAGS) + 3] = {{"help", no_argument, NULL, HELP},
                                              {"version", no_argument, NULL, VERSION}};
    for (size_t i = 0; i < LENGTH(FLAGS); i++) {
        int argument = FLAGS[i].argument != NULL ? required_argument : no_argument;
        known[i + 2] = (struct option){FLAGS[i].name, argument, NULL, FIRST_FLAG + (int)i};
    }
    bool given[LENGTH(FLAGS)] = {0};
    struct text why;
    /* `word` is where the flag began: within "-xy", optind has not moved on. */
    for (int word = 1, found = 0; (found = getopt_long(argc, argv, "+:hV", known, NULL)) != -1;
         word = optind) {
        found = is_abbreviated(argv[word], known) ? '?' : found;
        if (found == HELP) {
            print_help();
            return EXIT_SUCCESS;
        }
        if (found == VERSION) {
            puts("musterd " MUSTER_VERSION);
            return EXIT_SUCCESS;
        }
        if (found < FIRST_FLAG) {
            /* Without its value, which may be a secret. */
            return usage_error(PHRASE(found == ':' ? "%s needs a value" : "unknown flag %s",
                                      QUOTED_BYTES(argv[word], strcspn(argv[word], "="))));
        }
        const struct flag *flag = &FLAGS[found - FIRST_FLAG];
        given[flag - FLAGS] = true;
        if (!set_flag(flag, flag->argument != NULL ? optarg : "true", options, &why)) {
            text_fail(&why, "--%s: %s", flag->name, why.chars);
            return usage_error(why.chars);
        }
    }
    if (optind < argc) {
        return usage_error(
            PHRASE("unexpected argument %s; addresses follow --listen", QUOTED(argv[optind])));
    }
    /* A launcher's own store must not take over the port or the data of the machine's. */
    if (options->core.only_job == NULL &&
        !(read_environment(given, options, &why) && systemd_take_sockets(options, &why))) {
        return usage_error(why.chars);
    }
    if (options->listen.count == 0 && options->listen_fds.count == 0) {
        options->listen.items[options->listen.count++] =
            (struct address){.name = "127.0.0.1", .port = DEFAULT_PORT};
    }
    if (options->data_dir != NULL && options->etcd.urls.count > 0) {
        return usage_error("--data-dir and --etcd are two places for one state; give one of them");
    }
    if (options->in_memory && (options->data_dir != NULL || options->etcd.urls.count > 0)) {
        return usage_error(PHRASE("--in-memory keeps nothing, but %s keeps the state; give one of "
                                  "them, as a flag or as a variable",
                                  options->data_dir != NULL ? "--data-dir" : "--etcd"));
    }
    if (options->salvage != NULL && options->data_dir == NULL) {
        return usage_error("--salvage reads a data folder; name it with --data-dir");
    }
    if (!etcd_check(&options->etcd, options->guard.insecure, &why)) {
        return usage_error(why.chars);
    }
    return fit_frame(&options->core.limits, &why) ? -1 : usage_error(why.chars);
}
