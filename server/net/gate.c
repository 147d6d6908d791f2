#include "server/net/gate.h"

#include <sys/resource.h>
#include <unistd.h>

#include "base/log.h"
#include "proto/listener.h"
#include "proto/socket.h"
#include "server/net/sorter.h"

enum {
    WARNING_INTERVAL_MS = 60 * 1000
};

struct gate {
    struct list in_server;
    struct server *server;
    const struct protocol *protocol;
    struct listener *listener;
    bool encrypted;
};

static void on_accepted(void *owner, int fd)
{
    const struct gate *gate = owner;
    if (gate->server->handover >= 0 && gate->protocol == &NATIVE_PROTOCOL && !gate->encrypted) {
        sorter_take(gate->server, fd);
    } else {
        connection_accept(gate->server, gate->protocol, fd, gate->encrypted);
    }
}

static void on_exhausted(void *owner, int error)
{
    struct server *server = ((struct gate *)owner)->server;
    if (service_has_state(server->durability.service)) {
        burdens_shed_strangers(server);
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
    struct server *server = ((struct gate *)owner)->server;
    if (!server->warned_of_backlog) {
        server->warned_of_backlog = true;
        log_line(
            LOG_WARNING,
            "the listen backlog of %u is full, so some clients connect late; raise --backlog and "
            "net.core.somaxconn to the number that start together",
            backlog);
    }
}

bool gate_open(struct server *server, int fd, const struct protocol *protocol)
{
    static const struct listener_handlers HANDLERS = {
        .accepted = on_accepted, .exhausted = on_exhausted, .overflowed = on_overflowed};
    struct gate *gate = malloc(sizeof *gate);
    if (gate == NULL) {
        close(fd);
        return false;
    }
    struct endpoint local = socket_local_endpoint(fd);
    *gate = (struct gate){.server = server,
                          .protocol = protocol,
                          .encrypted = protocol->guarded && guard_encrypts(server->guard, &local)};
    list_append(&server->gates, &gate->in_server);
    gate->listener = listener_new(server->base, fd, &HANDLERS, gate);
    return gate->listener != NULL;
}

void gates_close(struct server *server)
{
    LIST_EACH (struct gate, gate, &server->gates, in_server) {
        listener_free(gate->listener);
        free(gate);
    }
}
