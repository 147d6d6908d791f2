/* muster-run: starts one node's workers of a job. docs/torchrun.md is its manual. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/socket.h"
#include "run/check/tester.h"
#include "run/hardware/hardware.h"
#include "run/hardware/nvlink.h"
#include "run/hardware/sharing.h"
#include "run/hook/hook.h"
#include "run/hostfile/hostfile.h"
#include "run/hostfile/remote.h"
#include "run/main_loop.h"
#include "run/mpi/pmix_server.h"
#include "run/output/say.h"
#include "run/warm/standbys.h"

/* Opens any closed standard stream, so that the next file to be opened is not taken for one. */
static void open_standard_streams(void)
{
    int fd = 0;
    do {
        fd = open("/dev/null", O_RDWR);
    } while (fd >= 0 && fd <= STDERR_FILENO);
    close(fd);
}

static void exit_at_once(int signal)
{
    _exit(128 + signal);
}

/* Until main_loop_run() takes over there are no workers, and so nothing to wait for. */
static void prepare_signals(struct options *options)
{
    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler == SIG_IGN) {
        sigdelset(&options->terminating, SIGHUP); /* The launcher runs under nohup. */
    }
    for (int number = 1; number < NSIG; number++) {
        if (sigismember(&options->terminating, number) == 1) {
            signal(number, exit_at_once);
        }
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    sigset_t forwarded;
    sigemptyset(&forwarded);
    sigaddset(&forwarded, SIGUSR1);
    sigaddset(&forwarded, SIGUSR2);
    sigprocmask(SIG_BLOCK, &forwarded, NULL);
}

static bool fit_to_hardware(struct launch *launch, struct worker_count *count, struct text *why)
{
    const struct options *options = launch->options;
    if (!hardware_count_workers(options, count, why)) {
        return false;
    }
    launch->processes = count->workers;
    uint32_t on_host = worker_place(launch, &(struct assignment){0}).local_size;
    if (options->virtual_local_rank && !worker_devices_suffice(on_host, why)) {
        return false;
    }
    if (options->binding != BIND_NOTHING) {
        launch->cpus = hardware_bind(options, on_host, why);
    }
    return options->binding == BIND_NOTHING || launch->cpus != NULL;
}

/* Completes the node's topology. A job of one node needs no NVLink domain. */
static void locate(struct options *options)
{
    struct topology *topology = &options->environment.topology;
    if (topology->warning.length > 0) {
        say("%s", topology->warning.chars);
    }
    if (!topology->is_given && options->max_nodes > 1) {
        nvlink_find_domain(topology);
    }
}

/* Checks all that can be checked before anything starts. Returns 0 or the exit code. */
static int plan(struct launch *launch, struct store *store, struct worker_count *count,
                struct text *why)
{
    if (!store_choose(store, launch->options, why) || !fit_to_hardware(launch, count, why)) {
        return EXIT_USAGE;
    }
    launch->job = store->job;
    launch->run_id = store_run_id(store);
    int code = command_resolve(&launch->command, launch->options, why);
    if (code != 0) {
        return code;
    }
    if (!mpi_plan(&launch->mpi, launch->options, &launch->command, why)) {
        return EXIT_USAGE;
    }
    if (!logs_create(&launch->logs, launch->options, launch->run_id, why)) {
        return EXIT_FAILURE;
    }
    if (!watchdog_configure(&launch->watchdog, launch->options, launch->logs.scratch, why)) {
        logs_remove_scratch(&launch->logs);
        return EXIT_USAGE;
    }
    if (!launch->options->no_hook) {
        hook_install(&launch->command, launch->logs.scratch, launch->hook);
    }
    const char *obstacle = launch->options->warm ? standbys_obstacle(launch) : NULL;
    launch->is_warm = launch->options->warm && obstacle == NULL;
    if (obstacle != NULL) {
        say("--warm: workers start cold, as %s", obstacle);
    }
    return 0;
}

static int run(const struct launch *launch, struct store *store, struct worker_count count)
{
    struct text why;
    int code = EXIT_FAILURE;
    struct keeper *keeper = keeper_new(launch, &why);
    socket_raise_limit(); /* The keeper has forked, so workers keep the user's limit. */
    warn_of_shared_gpus(launch->options, launch->job, count);
    if (keeper != NULL && store_open(store, launch->options, launch->logs.sockets.chars, &why)) {
        code = main_loop_run(launch, keeper, store);
    } else {
        say("%s", why.chars);
    }
    store_kill(store);
    keeper_free(keeper);
    timer_file_remove(launch->watchdog.timer_file);
    logs_remove_scratch(&launch->logs);
    return code;
}

int main(int argc, char **argv)
{
    if (argc == 1 && strcmp(argv[0], TESTER_NAME) == 0) {
        tester_main();
    }
    if (argc == 1 && strcmp(argv[0], PMIX_SERVER_NAME) == 0) {
        pmix_server_main();
    }
    open_standard_streams();
    if (argc == 2 && strcmp(argv[1], REMOTE_FLAG) == 0) {
        return remote_main();
    }
    struct options options;
    struct text why;
    if (!options_read(&options, argv, &why)) {
        say("%s", why.chars);
        return EXIT_USAGE;
    }
    prepare_signals(&options);
    if (options.hostfile != NULL) {
        return hostfile_run(&options);
    }
    locate(&options);

    struct launch launch = {.options = &options};
    struct store store;
    struct worker_count count;
    int code = plan(&launch, &store, &count, &why);
    if (code == 0) {
        code = run(&launch, &store, count);
    } else {
        say("%s", why.chars);
    }
    free(launch.command.words);
    free(launch.cpus);
    return code;
}
