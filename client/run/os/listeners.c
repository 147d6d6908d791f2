/* Opens and closes the set of listening sockets for one port. */
#include "run/os/listeners.h"

#include <errno.h>
#include <netinet/in.h>
#include <unistd.h>

#include "proto/ip.h"
#include "proto/socket.h"

enum {
    BACKLOG = 65535
};

int listeners_open(struct listeners *listeners, const struct endpoints *endpoints)
{
    int error = 0;
    for (size_t i = 0; i < endpoints->count && error != EADDRINUSE; i++) {
        int fd = socket_listen(&endpoints->items[i], BACKLOG);
        if (fd >= 0) {
            listeners->fds[listeners->count++] = fd;
        } else {
            error = errno;
        }
    }
    if (error == EADDRINUSE) {
        listeners_close(listeners);
    }
    return listeners->count > 0 ? 0 : error;
}

int listeners_open_at(struct listeners *listeners, const struct address *numeric)
{
    struct endpoints endpoints;
    address_resolve_now(numeric, &endpoints);
    return listeners_open(listeners, &endpoints);
}

int listeners_open_everywhere(struct listeners *listeners, uint16_t port)
{
    int error = listeners_open_at(listeners, &(struct address){.name = "::", .port = port});
    int only_v6 = 0;
    if (error == 0) {
        getsockopt(listeners->fds[0], IPPROTO_IPV6, IPV6_V6ONLY, &only_v6,
                   &(socklen_t){sizeof only_v6});
        port = listeners_port(listeners);
    }
    if ((error != 0 && error != EADDRINUSE) || only_v6 != 0) {
        error = listeners_open_at(listeners, &(struct address){.name = "0.0.0.0", .port = port});
    }
    return error;
}

uint16_t listeners_port(const struct listeners *listeners)
{
    struct endpoint local = socket_local_endpoint(listeners->fds[0]);
    return ip_port_of(&local).port;
}

void listeners_close(struct listeners *listeners)
{
    while (listeners->count > 0) {
        close(listeners->fds[--listeners->count]);
    }
}
