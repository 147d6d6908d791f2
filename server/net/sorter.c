#include "server/net/sorter.h"

#include <errno.h>
#include <event2/event_struct.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "proto/handover.h"

enum {
    /* For a first byte, and then for room at the launcher. PyTorch dials again if it is dropped. */
    PATIENCE_MS = 5000
};

struct unsorted {
    struct list in_server;
    struct server *server;
    struct event ready;
    int fd;
};

static void unsorted_free(struct unsorted *unsorted)
{
    event_del(&unsorted->ready);
    list_remove(&unsorted->in_server);
    free(unsorted);
}

static void close_and_free(struct unsorted *unsorted)
{
    int fd = unsorted->fd;
    unsorted_free(unsorted);
    close(fd);
}

static void await(struct unsorted *unsorted, int fd, short what, event_callback_fn callback)
{
    struct timeval patience = clock_timeval(PATIENCE_MS);
    event_assign(&unsorted->ready, unsorted->server->base, fd, what, callback, unsorted);
    if (event_add(&unsorted->ready, &patience) != 0) {
        close_and_free(unsorted);
    }
}

static void hand_over(evutil_socket_t channel, short what, void *argument)
{
    struct unsorted *unsorted = argument;
    if (!handover_send(channel, unsorted->fd) && errno == EAGAIN && what != EV_TIMEOUT) {
        await(unsorted, channel, EV_WRITE, hand_over);
    } else {
        close_and_free(unsorted);
    }
}

static void on_first_byte(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct unsorted *unsorted = argument;
    struct server *server = unsorted->server;
    uint8_t first = 0;
    if (recv(fd, &first, 1, MSG_PEEK) == 1 && handover_is_due(first)) {
        hand_over(server->handover, EV_WRITE, unsorted);
    } else {
        unsorted_free(unsorted);
        connection_accept(server, &NATIVE_PROTOCOL, fd, false);
    }
}

void sorter_take(struct server *server, int fd)
{
    struct unsorted *unsorted = malloc(sizeof *unsorted);
    if (unsorted == NULL) {
        close(fd);
        return;
    }
    *unsorted = (struct unsorted){.server = server, .fd = fd};
    list_append(&server->unsorted, &unsorted->in_server);
    await(unsorted, fd, EV_READ, on_first_byte);
}

void sorter_close(struct server *server)
{
    LIST_EACH (struct unsorted, unsorted, &server->unsorted, in_server) {
        close_and_free(unsorted);
    }
}
