/* musterd: opens the sockets that the options name and serves them until it is told to stop. */
#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "base/random.h"
#include "server/capacity.h"
#include "server/http/http.h"
#include "server/journal/etcd/etcd.h"
#include "server/journal/sqlite.h"
#include "server/net/server.h"
#include "server/options.h"
#include "server/systemd.h"

/* Marks the sockets that are for server/http. */
static const struct protocol HTTP_PROTOCOL = {.guarded = true};

static void report(void *context, bool bad_news, const char *message)
{
    (void)context;
    log_line(bad_news ? LOG_WARNING : LOG_INFO, "%s", message);
}

static const char *remedy_for(int error)
{
    switch (error) {
    case EADDRINUSE:
        return "stop the program that holds it, or choose another address";
    case EADDRNOTAVAIL:
        return "give an address of this machine";
    case EACCES:
        return "choose a port above 1023, or a path that this user may write";
    default:
        return "check the address";
    }
}

/* The sockets are all opened before any is announced, so "listening" means "ready". */
struct sockets {
    struct socket {
        struct address address;
        const struct protocol *protocol;
        bool is_local, own_file;
    } items[MOST_LISTENERS * (MOST_ENDPOINTS + 1) * 3];
    size_t count;
    struct http *http;
};

static bool serve(struct server *server, int fd, const struct protocol *protocol, bool inherited,
                  struct sockets *sockets)
{
    struct endpoint endpoint = socket_local_endpoint(fd);
    struct socket *socket = &sockets->items[sockets->count++];
    *socket = (struct socket){.address = endpoint_address(&endpoint), .protocol = protocol};
    socket->address.is_tls = protocol->guarded && guard_encrypts(server->guard, &endpoint);
    socket->is_local = endpoint_is_loopback(&endpoint);
    socket->own_file = !inherited && socket->address.is_unix && socket->address.name[0] != '@';
    if (protocol == &HTTP_PROTOCOL && socket->address.is_unix) {
        /* libevent's HTTP server takes every client's address for an IP address. */
        log_line(LOG_ERROR, "cannot serve HTTP on %s; give it HOST:PORT",
                 ADDRESS(&socket->address));
        close(fd);
        return false;
    }
    if (protocol == &HTTP_PROTOCOL ? !http_listen(sockets->http, fd)
                                   : !server_listen(server, fd, protocol)) {
        log_line(LOG_ERROR, "out of memory");
        return false;
    }
    return true;
}

static bool listen_on(struct server *server, const struct address *address,
                      const struct protocol *protocol, int backlog, struct sockets *sockets)
{
    struct endpoints endpoints;
    struct text why;
    if (!address_resolve(address, &endpoints, &why)) {
        log_line(LOG_ERROR, "cannot listen on %s: %s; give a numeric address", ADDRESS(address),
                 why.chars);
        return false;
    }
    for (size_t i = 0; i < endpoints.count; i++) {
        if (!guard_may_listen(server->guard, &endpoints.items[i], protocol->guarded, &why)) {
            log_line(LOG_ERROR, "will not listen on %s: %s", ADDRESS(address), why.chars);
            return false;
        }
    }
    if (address->is_tls && (!protocol->guarded || guard_tls(server->guard) == NULL)) {
        log_line(LOG_ERROR, "cannot listen on %s: %s", ADDRESS(address),
                 protocol->guarded ? "TLS needs --tls-cert" : "PyTorch's protocol has no TLS");
        return false;
    }
    /* A name may stand for a family that this machine lacks; one of its addresses is enough. */
    size_t opened_before = sockets->count;
    for (size_t i = 0; i < endpoints.count; i++) {
        int fd = socket_listen(&endpoints.items[i], backlog);
        int error = errno;
        bool absent = fd < 0 && (error == EADDRNOTAVAIL || error == EAFNOSUPPORT);
        if (absent && (i + 1 < endpoints.count || sockets->count > opened_before)) {
            continue;
        }
        if (fd < 0) {
            log_line(LOG_ERROR, "cannot listen on %s: %s; %s", ADDRESS(address), strerror(error),
                     remedy_for(error));
            return false;
        }
        if (!serve(server, fd, protocol, false, sockets)) {
            return false;
        }
    }
    return true;
}

static bool inherit(struct server *server, int fd, const struct protocol *protocol,
                    struct sockets *sockets)
{
    int listening = 0;
    socklen_t size = sizeof listening;
    if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) != 0 || listening == 0) {
        log_line(LOG_ERROR,
                 "--listen-fd %d is not a listening socket; pass one down, or use --listen", fd);
        return false;
    }
    struct endpoint local = socket_local_endpoint(fd);
    struct text why;
    if (!guard_may_listen(server->guard, &local, true, &why)) {
        struct address address = endpoint_address(&local);
        log_line(LOG_ERROR, "will not serve the inherited socket at %s: %s", ADDRESS(&address),
                 why.chars);
        return false;
    }
    socket_adopt(fd);
    return serve(server, fd, protocol, true, sockets);
}

static bool open_sockets(struct server *server, const struct options *options,
                         struct sockets *sockets)
{
    bool opened = true;
    for (size_t i = 0; i < options->listen_fds.count && opened; i++) {
        opened = inherit(server, options->listen_fds.items[i], &NATIVE_PROTOCOL, sockets);
    }
    for (size_t i = 0; i < options->listen.count && opened; i++) {
        opened = listen_on(server, &options->listen.items[i], &NATIVE_PROTOCOL,
                           (int)options->backlog, sockets);
    }
    for (size_t i = 0; i < options->torch_listen.count && opened; i++) {
        opened = listen_on(server, &options->torch_listen.items[i], &TORCH_PROTOCOL,
                           (int)options->backlog, sockets);
    }
    for (size_t i = 0; i < options->http_fds.count && opened; i++) {
        opened = inherit(server, options->http_fds.items[i], &HTTP_PROTOCOL, sockets);
    }
    for (size_t i = 0; i < options->http.count && opened; i++) {
        opened = listen_on(server, &options->http.items[i], &HTTP_PROTOCOL, (int)options->backlog,
                           sockets);
    }
    return opened;
}

static void announce(const struct socket *socket)
{
    struct address address = socket->address;
    if (socket->protocol == &HTTP_PROTOCOL) {
        const char *scheme = address.is_tls ? "https" : "http";
        address.is_tls = false;
        log_line(LOG_INFO, "page and metrics listening on %s://%s", scheme, ADDRESS(&address));
    } else {
        bool torch = socket->protocol == &TORCH_PROTOCOL;
        log_line(LOG_INFO, "%s listening on %s",
                 torch ? "TCPStore, open to anyone," : "musterd " MUSTER_VERSION,
                 ADDRESS(&address));
    }
}

/* The first that other hosts can reach, if any. */
static const struct address *main_address(const struct sockets *sockets)
{
    for (const struct socket *socket = sockets->items; socket < sockets->items + sockets->count;
         socket++) {
        if (socket->protocol == &NATIVE_PROTOCOL && !socket->is_local) {
            return &socket->address;
        }
    }
    return &sockets->items[0].address;
}

static bool open_journal(struct server *server, const struct options *options,
                         const struct sockets *sockets)
{
    struct text why;
    struct journal *journal = NULL;
    if (options->data_dir != NULL) {
        journal = sqlite_journal_open(options->data_dir, &why);
    } else if (options->etcd.urls.count > 0) {
        struct phrase address = etcd_advertised(&options->etcd, main_address(sockets));
        journal = etcd_journal_new(&options->etcd, address.chars, &why);
    } else {
        return true;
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
    if (signal == SIGUSR1) {
        server_drain(server);
    } else if (signal == SIGHUP) {
        guard_reload(server->guard);
    } else {
        event_base_loopbreak(server->base);
    }
}

static bool run(struct server *server, const struct options *options)
{
    static const int SIGNALS[] = {SIGTERM, SIGINT, SIGHUP, SIGUSR1};
    static struct sockets sockets;
    struct event *signals[LENGTH(SIGNALS)] = {0};
    sigset_t handled;
    sigemptyset(&handled);
    bool ready = true;
    for (size_t i = 0; i < LENGTH(SIGNALS) && ready; i++) {
        signals[i] = evsignal_new(server->base, SIGNALS[i], on_signal, server);
        ready = signals[i] != NULL && event_add(signals[i], NULL) == 0;
        /* A scheduler's SIGTERM reaches every process, but a launcher needs its store longer. */
        if (options->core.only_job == NULL || SIGNALS[i] == SIGUSR1) {
            sigaddset(&handled, SIGNALS[i]);
        }
    }
    /* A parent can block them across exec, so that an early one is not fatal. */
    sigprocmask(SIG_UNBLOCK, &handled, NULL);
    sockets.http = http_new(server, options->http_timeout_ms);
    ready = ready && sockets.http != NULL && open_sockets(server, options, &sockets) &&
            open_journal(server, options, &sockets);
    for (size_t i = 0; i < sockets.count && ready; i++) {
        announce(&sockets.items[i]);
    }
    if (ready) {
        /* A launcher may be a service itself, for which its store must not speak. */
        struct systemd *systemd = options->core.only_job == NULL ? systemd_start(server) : NULL;
        log_limit_repeats(options->log_repeats);
        ready =
            event_base_dispatch(server->base) == 0 && server->durability.service != SERVICE_FAILED;
        log_close();
        log_line(LOG_INFO, "stopping");
        systemd_stop(systemd);
    }
    http_free(sockets.http);
    for (size_t i = 0; i < sockets.count; i++) {
        if (sockets.items[i].own_file) {
            unlink(sockets.items[i].address.name);
        }
    }
    for (size_t i = 0; i < LENGTH(SIGNALS) && signals[i] != NULL; i++) {
        event_free(signals[i]);
    }
    return ready;
}

int main(int argc, char **argv)
{
    struct options options;
    int status = options_read(argc, argv, &options);
    if (status >= 0) {
        return status;
    }
    log_setup(options.log_level, options.log_format);
    options_warn_of_misspellings();
    options_log_limits(&options);
    capacity_check_connections(options.core.limits.connections);
    signal(SIGPIPE, SIG_IGN); /* Nobody may be reading the log. */
    signal(SIGXFSZ, SIG_IGN); /* A limit on the size of files is a full disk. */
    socket_raise_limit();
    options.core.sockets = capacity_connections();
    options.core.backlog = MIN(options.backlog, capacity_backlog());
    options.core.report = report;
    random_fill(&options.core.seed, sizeof options.core.seed);

    struct event_base *base = loop_new();
    if (base == NULL) {
        log_line(LOG_ERROR, "cannot start: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    struct text why;
    struct guard *guard = guard_new(base, &options.guard, options.core.only_job != NULL, &why);
    struct server *server = guard != NULL ? server_new(base, &options.core, guard) : NULL;
    bool served = server != NULL && run(server, &options);
    if (server != NULL) {
        server_free(server);
    } else {
        log_line(LOG_ERROR, "cannot start: %s", guard != NULL ? strerror(errno) : why.chars);
    }
    guard_free(guard);
    event_base_free(base);
    return served ? EXIT_SUCCESS : EXIT_FAILURE;
}
