/* musterd: puts the store together from its options, and runs it until it is told to stop. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>

#include "base/random.h"
#include "proto/private_store.h"
#include "proto/socket.h"
#include "server/capacity.h"
#include "server/default_folder.h"
#include "server/journal/etcd/etcd.h"
#include "server/journal/salvage_folder.h"
#include "server/journal/sqlite.h"
#include "server/net/server.h"
#include "server/options.h"
#include "server/sockets.h"
#include "server/systemd.h"

static void report(void *context, bool bad_news, const char *message)
{
    (void)context;
    log_line(bad_news ? LOG_WARNING : LOG_INFO, "%s", message);
}

static struct journal *open_default_journal(const struct server_options *options, struct text *why)
{
    char path[PATH_MAX];
    struct journal *journal =
        default_folder(options, path, why) ? sqlite_journal_open(path, why) : NULL;
    if (journal != NULL) {
        log_line(LOG_INFO, "keeping the state in %s", QUOTED(path));
    } else {
        text_add(why, "; name a folder with --data-dir, or keep nothing with --in-memory");
    }
    return journal;
}

static bool open_journal(struct server *server, const struct server_options *options,
                         const struct sockets *sockets)
{
    struct text why;
    struct journal *journal = NULL;
    if (options->data_dir != NULL) {
        journal = sqlite_journal_open(options->data_dir, &why);
    } else if (options->etcd.urls.count > 0) {
        struct phrase address = etcd_advertised(&options->etcd, sockets_main_address(sockets));
        journal = etcd_journal_new(&options->etcd, address.chars, &why);
    } else if (options->in_memory || options->core.only_job != NULL) {
        return true;
    } else {
        journal = open_default_journal(options, &why);
    }
    if (journal == NULL) {
        log_line(LOG_ERROR, "%s", why.chars);
        return false;
    }
    if (!durability_start(server, journal)) {
        log_line(LOG_ERROR, "cannot start the journal: %s", strerror(errno));
        return false;
    }
    return true;
}

static void on_signal(evutil_socket_t signal, short what, void *argument)
{
    (void)what;
    struct server *server = argument;
    if (signal == SIGUSR1 || signal == PRIVATE_STORE_DRAIN) {
        server_drain(server);
    } else if (signal == PRIVATE_STORE_CLOSE) {
        core_note_closing(server->core);
        server_drain(server);
    } else if (signal == SIGHUP) {
        auth_reload(server->auth);
    } else {
        event_base_loopbreak(server->base);
    }
}

static bool run(struct server *server, const struct server_options *options)
{
    const int numbers[] = {
        SIGTERM, SIGINT, SIGHUP, SIGUSR1, PRIVATE_STORE_DRAIN, PRIVATE_STORE_CLOSE};
    static struct sockets sockets;
    struct event *signals[LENGTH(numbers)] = {0};
    sigset_t handled;
    sigemptyset(&handled);
    bool ready = true;
    for (size_t i = 0; i < LENGTH(numbers) && ready; i++) {
        signals[i] = evsignal_new(server->base, numbers[i], on_signal, server);
        ready = signals[i] != NULL && event_add(signals[i], NULL) == 0;
        /* A scheduler's signals reach every process, but a launcher needs its store longer. */
        if (options->core.only_job == NULL || numbers[i] >= SIGRTMIN) {
            sigaddset(&handled, numbers[i]);
        }
    }
    /* A parent may have blocked these across exec, so that an early one is not fatal. */
    sigprocmask(SIG_UNBLOCK, &handled, NULL);
    ready =
        ready && sockets_open(&sockets, server, options) && open_journal(server, options, &sockets);
    if (ready) {
        bool standing = options->core.only_job == NULL;
        if (standing) {
            sockets_mark(&sockets, server->base);
        }
        sockets_announce(&sockets);
        /* A private store does not notify systemd, since its launcher may be the service. */
        struct systemd *systemd = standing ? systemd_start(server) : NULL;
        log_limit_repeats(options->log_repeats);
        ready =
            event_base_dispatch(server->base) == 0 && server->durability.service != SERVICE_FAILED;
        log_close();
        log_line(LOG_INFO, "stopping");
        systemd_stop(systemd);
    }
    sockets_close(&sockets);
    for (size_t i = 0; i < LENGTH(numbers) && signals[i] != NULL; i++) {
        event_free(signals[i]);
    }
    return ready;
}

static int salvage(const struct server_options *options)
{
    struct text report;
    if (!salvage_folder(options->data_dir, options->salvage, &report)) {
        log_line(LOG_ERROR, "%s", report.chars);
        return EXIT_FAILURE;
    }
    puts(report.chars);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    (void)argc;
    struct server_options options = *options_read(argv);
    log_setup(options.log_level, options.log_format);
    if (options.salvage != NULL) {
        return salvage(&options);
    }
    options_log_limits();
    capacity_check_connections(options.core.limits.connections);
    signal(SIGPIPE, SIG_IGN); /* Nobody may be reading the log. */
    signal(SIGXFSZ, SIG_IGN); /* A limit on the size of files is a full disk. */
    socket_raise_limit();
    options.core.sockets = capacity_connections();
    options.core.backlog = MIN(options.backlog, capacity_backlog());
    options.core.torch_job = options.torch_listen.count > 0 ? TORCH_JOB : NULL;
    options.core.report = report;
    random_fill(&options.core.seed, sizeof options.core.seed);

    struct event_base *base = loop_new();
    if (base == NULL) {
        log_line(LOG_ERROR, "cannot start: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    struct text why;
    struct auth *auth = auth_new(base, &options.auth, options.core.only_job != NULL, &why);
    struct server *server = auth != NULL ? server_new(base, &options.core, auth) : NULL;
    bool served = server != NULL && run(server, &options);
    if (server != NULL) {
        server_free(server);
    } else {
        log_line(LOG_ERROR, "cannot start: %s", auth != NULL ? strerror(errno) : why.chars);
    }
    auth_free(auth);
    event_base_free(base);
    return served ? EXIT_SUCCESS : EXIT_FAILURE;
}
