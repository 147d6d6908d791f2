/* muster-bench: one measurement of one peer. tests/bench/main.py starts the peers and compares. */
#include <getopt.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "base/parse.h"
#include "link/environment.h"
#include "proto/socket.h"
#include "tests/bench/crowd.h"

static const char HELP[] =
    "Usage: muster-bench WORK [FLAG]...\n"
    "Times one piece of work against a running peer, and checks every answer.\n\n"
    "With ranks simulated in this process:\n"
    "  bringup     connect, join, and bring up a dp=*,pp=8,tp=8 mesh with 128-byte ids\n"
    "  barrier, allgather, split, add\n"
    "              one round, after connecting and joining\n"
    "  collapse    every rank fails, after a split, and those still there are told of it\n"
    "As a real worker, placed by its environment:\n"
    "  mesh        join and open that mesh\n"
    "  lean-mesh   that bring-up by TCPStore's leanest sequence, at MASTER_ADDR\n"
    "  gloo        the requests of PyTorch's gloo start-up, at MASTER_ADDR\n"
    "  latency     time single adds\n"
    "  probe       time a barrier every 5 ms until standard input ends\n"
    "And echo-server, the floor to compare with.\n\n"
    "  --addr ADDR                 the peer (MUSTER_ADDR, else 127.0.0.1:29600)\n"
    "  --peer NAME                 muster, tcpstore, tcpstore-lean, tcpstore-append, valkey or\n"
    "                              echo (muster)\n"
    "  --ranks N                   in each job (1024)\n"
    "  --ranks-per-connection K    for muster (1)\n"
    "  --jobs N                    at once, for muster (1)\n"
    "  --job NAME                  of the one job (a fresh name)\n"
    "  --rounds N                  to average over (1)\n"
    "  --each-round                also print when each round ends\n"
    "  --server-pid PID            also measure that process's CPU time\n"
    "  --gates DIR                 start once DIR/0 is unlocked, and end once DIR/1 is\n"
    "  --hold                      afterwards, stay connected until standard input ends\n"
    "  --json                      print JSON";

void die(const char *format, ...)
{
    struct text text = {0};
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "muster-bench: %s\n", text.chars);
    _exit(EXIT_FAILURE);
}

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void report(const struct options *options, json_t *figures)
{
    char *line = or_die(json_dumps(or_die(figures), JSON_REAL_PRECISION(options->json ? 15 : 4)));
    for (const char *at = line; *at != '\0'; at++) {
        if (options->json || strchr("{}\":", *at) == NULL) {
            putchar(*at);
        }
    }
    putchar('\n');
    fflush(stdout);
    free(line);
    json_decref(figures);
}

static uint32_t count_of(const char *flag)
{
    int64_t count = 0;
    struct text why;
    if (!parse_integer(optarg, 1, INT32_MAX, &count, &why)) {
        die("--%s: %s", flag, why.chars);
    }
    return (uint32_t)count;
}

static void read_flags(int argc, char **argv, struct options *options)
{
    static const struct option FLAGS[] = {
        {"addr", 1, NULL, 'a'},   {"peer", 1, NULL, 'p'},
        {"ranks", 1, NULL, 'n'},  {"ranks-per-connection", 1, NULL, 'k'},
        {"jobs", 1, NULL, 'j'},   {"job", 1, NULL, 'J'},
        {"rounds", 1, NULL, 'r'}, {"server-pid", 1, NULL, 's'},
        {"gates", 1, NULL, 'g'},  {"hold", 0, NULL, 'H'},
        {"json", 0, NULL, 'o'},   {"each-round", 0, NULL, 'e'},
        {"help", 0, NULL, 'h'},   {0},
    };
    for (int flag = 0, index = 0; (flag = getopt_long(argc, argv, "h", FLAGS, &index)) != -1;) {
        switch (flag) {
        case 'a':
            options->addr = optarg;
            break;
        case 'p':
            options->peer = optarg;
            break;
        case 'J':
            options->job = optarg;
            break;
        case 'g':
            options->gates = optarg;
            break;
        case 'n':
            options->ranks = count_of(FLAGS[index].name);
            break;
        case 'k':
            options->ranks_per_connection = count_of(FLAGS[index].name);
            break;
        case 'j':
            options->jobs = count_of(FLAGS[index].name);
            break;
        case 'r':
            options->rounds = count_of(FLAGS[index].name);
            break;
        case 's':
            options->server_pid = (pid_t)count_of(FLAGS[index].name);
            break;
        case 'e':
            options->each_round = true;
            break;
        case 'H':
            options->hold = true;
            break;
        case 'o':
            options->json = true;
            break;
        case 'h':
            puts(HELP);
            exit(EXIT_SUCCESS);
        default:
            die("see `muster-bench --help`");
        }
    }
    if (optind != argc - 1) {
        die("name one piece of work, such as bringup; see `muster-bench --help`");
    }
    options->work = argv[optind];
    if (options->jobs > 1 && (options->job != NULL || strcmp(options->peer, "muster") != 0)) {
        die("--jobs goes with neither --job nor another --peer");
    }
}

static const struct driver *find_driver(const struct options *options)
{
    const struct driver *const lists[] = {NATIVE_DRIVERS, TCPSTORE_DRIVERS, SIMPLE_DRIVERS};
    for (size_t i = 0; i < LENGTH(lists); i++) {
        for (const struct driver *driver = lists[i]; driver->peer != NULL; driver++) {
            if (strcmp(driver->peer, options->peer) == 0 &&
                strcmp(driver->work, options->work) == 0) {
                return driver;
            }
        }
    }
    die("there is no work %s for peer %s; see `muster-bench --help`", QUOTED(options->work),
        QUOTED(options->peer));
}

static void check_descriptors(const struct options *options, const struct driver *driver)
{
    enum {
        SPARE = 16
    };
    uint32_t each = driver->shares_connections ? options->ranks_per_connection : 1;
    uint64_t needed = (uint64_t)options->jobs * ((options->ranks + each - 1) / each) + SPARE;
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    if (files.rlim_cur < needed) {
        die("this needs %ju descriptors but the limit is %ju; raise `ulimit -Hn` or "
            "--ranks-per-connection",
            (uintmax_t)needed, (uintmax_t)files.rlim_cur);
    }
}

/* Plays one rank against PyTorch's default store. */
static void replay(const struct options *given, const char *peer, const char *work)
{
    struct options options = *given;
    struct placement placement;
    if (environment_placement(&placement, NULL) != MUSTER_OK || placement.rank < 0 ||
        parse_env("MASTER_ADDR") == NULL || parse_env("MASTER_PORT") == NULL) {
        die("%s needs RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT", given->work);
    }
    struct phrase addr = phrase_of("%s:%s", parse_env("MASTER_ADDR"), parse_env("MASTER_PORT"));
    const char *hook = parse_env("MUSTER_HOOK");
    if (hook != NULL) { /* As the hook would, dial the node's own gateway, whose port comes last. */
        addr = phrase_of("127.0.0.1:%s", strrchr(hook, ' ') + 1);
    }
    options.peer = peer;
    options.work = work;
    options.addr = addr.chars;
    options.ranks = (uint32_t)placement.world_size;
    options.only_rank = placement.rank;
    crowd_run(&options, find_driver(&options));
}

static void replay_gloo(const struct options *options)
{
    replay(options, "tcpstore", "gloo");
}

static void replay_lean_mesh(const struct options *options)
{
    replay(options, "tcpstore-lean", "bringup");
}

int main(int argc, char **argv)
{
    enum {
        PATIENCE_MS = 120 * 1000
    };
    static const struct {
        const char *work;
        void (*run)(const struct options *options);
    } PROGRAMS[] = {{"mesh", worker_mesh},           {"latency", worker_latency},
                    {"probe", worker_probe},         {"echo-server", serve_echo},
                    {"lean-mesh", replay_lean_mesh}, {"gloo", replay_gloo}};
    struct environment environment;
    muster_error error;
    if (environment_read(&environment, &error) != MUSTER_OK) {
        die("%s", error.message);
    }
    struct options options = {
        .peer = "muster",
        .addr = environment.addr != NULL ? environment.addr : "127.0.0.1",
        .credentials = environment.credentials,
        .lease_ms = environment.lease_ms,
        .timeout_ms = MIN(environment.timeout_ms, PATIENCE_MS),
        .ranks = 1024,
        .ranks_per_connection = 1,
        .jobs = 1,
        .rounds = 1,
        .only_rank = -1,
    };
    read_flags(argc, argv, &options);
    socket_raise_limit();
    for (size_t i = 0; i < LENGTH(PROGRAMS); i++) {
        if (strcmp(PROGRAMS[i].work, options.work) == 0) {
            PROGRAMS[i].run(&options);
            return EXIT_SUCCESS;
        }
    }
    const struct driver *driver = find_driver(&options);
    check_descriptors(&options, driver);
    crowd_run(&options, driver);
    return EXIT_SUCCESS;
}
