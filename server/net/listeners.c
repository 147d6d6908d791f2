/* Accepts the store's connections, and warns when descriptors or the backlog run out. */
#include "server/net/listeners.h"

#include <sys/resource.h>
#include <unistd.h>

#include "base/log.h"
#include "proto/listener.h"
#include "proto/socket.h"
#include "server/net/demux.h"

enum {
    WARNING_INTERVAL_MS = 60 * 1000
};

struct server_listener {
    struct list in_server;
    struct server *server;
    const struct protocol *protocol;
    struct listener *acceptor;
    bool encrypted;
};

static void on_accepted(void *owner, int fd)
{
    const struct server_listener *listener = owner;
    if (listener->server->handover >= 0 && listener->protocol == &NATIVE_PROTOCOL &&
        !listener->encrypted) {
        demux_accept(listener->server, fd);
    } else {
        connection_accept(listener->server, listener->protocol, fd, listener->encrypted);
    }
}

static void on_exhausted(void *owner, int error)
{
    struct server *server = ((struct server_listener *)owner)->server;
    if (service_has_state(server->durability.service)) {
        connection_limits_free_descriptors(server);
    }
    struct rlimit files = {0};
    if (server->warned_of_exhaustion_ms == 0 ||
        server->now_ms - server->warned_of_exhaustion_ms > WARNING_INTERVAL_MS) {
        server->warned_of_exhaustion_ms = server->now_ms;
        getrlimit(RLIMIT_NOFILE, &files);
        log_line(
            LOG_WARNING,
            "new clients must wait: %s. Each connection takes a descriptor and the limit is %llu; "
            "raise it with `ulimit -Hn` or LimitNOFILE=",
            strerror(error), (unsigned long long)files.rlim_cur);
    }
}

static void on_overflowed(void *owner, unsigned backlog)
{
    struct server *server = ((struct server_listener *)owner)->server;
    if (!server->warned_of_backlog) {
        server->warned_of_backlog = true;
        log_line(
            LOG_WARNING,
            "the listen backlog of %u is full, so some clients connect late; raise --backlog and "
            "net.core.somaxconn to the number that start together",
            backlog);
    }
}

bool server_listen(struct server *server, int fd, const struct protocol *protocol)
{
    static const struct listener_handlers HANDLERS = {
        .accepted = on_accepted, .exhausted = on_exhausted, .overflowed = on_overflowed};
    struct server_listener *listener = malloc(sizeof *listener);
    if (listener == NULL) {
        close(fd);
        return false;
    }
    struct endpoint local = socket_local_endpoint(fd);
    *listener = (struct server_listener){.server = server,
                                         .protocol = protocol,
                                         .encrypted = protocol->carries_tokens &&
                                                      auth_encrypts(server->auth, &local)};
    list_append(&server->listeners, &listener->in_server);
    listener->acceptor = listener_new(server->base, fd, &HANDLERS, listener);
    return listener->acceptor != NULL;
}

void server_close_listeners(struct server *server)
{
    LIST_EACH (struct server_listener, listener, &server->listeners, in_server) {
        listener_free(listener->acceptor);
        free(listener);
    }
}
