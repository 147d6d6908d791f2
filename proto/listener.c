/* Accepts connections in bounded batches, and pauses when descriptors run out. */
#include "proto/listener.h"

#include <errno.h>
#include <event2/event_struct.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"

/* libevent's own listener accepts without bound, which lets a large job starve a small one. */
enum {
    ACCEPTS_PER_TURN = 128,
    PAUSE_MS = 100
};

struct listener {
    struct event readable, pause;
    const struct listener_handlers *handlers;
    void *owner;
};

static void check_queue(struct listener *listener, int fd)
{
    /* On a listening socket, these two fields hold the queue's length and its limit. */
    struct tcp_info info;
    socklen_t size = sizeof info;
    if (listener->handlers->overflowed != NULL &&
        getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
        info.tcpi_unacked > info.tcpi_sacked) {
        listener->handlers->overflowed(listener->owner, info.tcpi_sacked);
    }
}

static void on_readable(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct listener *listener = argument;
    check_queue(listener, fd);
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int accepted = accept4(fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (accepted >= 0) {
            listener->handlers->accepted(listener->owner, accepted);
            continue;
        }
        int error = errno;
        struct timeval pause = clock_timeval(PAUSE_MS);
        bool exhausted = error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM;
        if (exhausted && event_add(&listener->pause, &pause) == 0) {
            event_del(&listener->readable);
        }
        if (exhausted && listener->handlers->exhausted != NULL) {
            listener->handlers->exhausted(listener->owner, error);
        }
        return;
    }
}

static void on_pause_over(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct listener *listener = argument;
    if (event_add(&listener->readable, NULL) == 0) {
        event_del(&listener->pause);
    }
}

struct listener *listener_new(struct event_base *base, int fd,
                              const struct listener_handlers *handlers, void *owner)
{
    struct listener *listener = malloc(sizeof *listener);
    if (listener == NULL) {
        close(fd);
        return NULL;
    }
    *listener = (struct listener){.handlers = handlers, .owner = owner};
    event_assign(&listener->readable, base, fd, EV_READ | EV_PERSIST, on_readable, listener);
    event_assign(&listener->pause, base, -1, EV_PERSIST, on_pause_over, listener);
    if (event_add(&listener->readable, NULL) != 0) {
        listener_free(listener);
        return NULL;
    }
    return listener;
}

void listener_free(struct listener *listener)
{
    if (listener != NULL) {
        event_del(&listener->readable);
        event_del(&listener->pause);
        close(event_get_fd(&listener->readable));
        free(listener);
    }
}
