/* Peeks at the first byte of a new connection, and serves it or hands it to the launcher. */
#include "server/net/demux.h"

#include <errno.h>
#include <event2/event_struct.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "proto/handover.h"

enum {
    /*
     * How long to wait for the first byte, and then for the launcher. PyTorch redials if it is
     * dropped.
     */
    TIMEOUT_MS = 5000
};

struct demux_connection {
    struct list in_server;
    struct server *server;
    struct event ready;
    int fd;
};

static void forget(struct demux_connection *pending)
{
    event_del(&pending->ready);
    list_remove(&pending->in_server);
    free(pending);
}

static void close_and_free(struct demux_connection *pending)
{
    int fd = pending->fd;
    forget(pending);
    close(fd);
}

static void await(struct demux_connection *pending, int fd, short what, event_callback_fn callback)
{
    struct timeval timeout = clock_timeval(TIMEOUT_MS);
    event_assign(&pending->ready, pending->server->base, fd, what, callback, pending);
    if (event_add(&pending->ready, &timeout) != 0) {
        close_and_free(pending);
    }
}

static void hand_over(evutil_socket_t channel, short what, void *argument)
{
    struct demux_connection *pending = argument;
    if (!handover_send(channel, pending->fd) && errno == EAGAIN && what != EV_TIMEOUT) {
        await(pending, channel, EV_WRITE, hand_over);
    } else {
        close_and_free(pending);
    }
}

static void on_first_byte(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct demux_connection *pending = argument;
    struct server *server = pending->server;
    uint8_t first = 0;
    if (recv(fd, &first, 1, MSG_PEEK) == 1 && handover_is_due(first)) {
        hand_over(server->handover, EV_WRITE, pending);
    } else {
        forget(pending);
        connection_accept(server, &NATIVE_PROTOCOL, fd, false);
    }
}

void demux_accept(struct server *server, int fd)
{
    struct demux_connection *pending = malloc(sizeof *pending);
    if (pending == NULL) {
        close(fd);
        return;
    }
    *pending = (struct demux_connection){.server = server, .fd = fd};
    list_append(&server->awaiting_demux, &pending->in_server);
    await(pending, fd, EV_READ, on_first_byte);
}

void demux_close(struct server *server)
{
    LIST_EACH (struct demux_connection, pending, &server->awaiting_demux, in_server) {
        close_and_free(pending);
    }
}
