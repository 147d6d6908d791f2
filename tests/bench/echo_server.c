/* The floor: epoll, read and write, and nothing else. */
#include <errno.h>
#include <limits.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "proto/socket.h"
#include "tests/bench/bench.h"

static void watch(int poller, int fd)
{
    epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN, .data.fd = fd});
}

static void echo(int fd)
{
    char data[256];
    ssize_t size = recv(fd, data, sizeof data, 0);
    if (size <= 0 || send(fd, data, (size_t)size, MSG_NOSIGNAL) != size) {
        close(fd);
    }
}

void serve_echo(const struct options *options)
{
    struct address address;
    struct endpoints endpoints;
    struct text why;
    if (!address_parse(options->addr, strlen(options->addr), 0, &address, &why) ||
        !address_resolve(&address, &endpoints, &why)) {
        die("%s", why.chars);
    }
    int listener = socket_listen(&endpoints.items[0], INT_MAX);
    if (listener < 0) {
        die("cannot listen on %s: %s", ADDRESS(&address), strerror(errno));
    }
    int poller = epoll_create1(0);
    watch(poller, listener);
    struct endpoint bound = socket_local_endpoint(listener);
    report(options, json_pack("{si}", "port", endpoint_address(&bound).port));
    for (;;) {
        struct epoll_event events[1024];
        for (int i = 0, count = epoll_wait(poller, events, LENGTH(events), -1); i < count; i++) {
            if (events[i].data.fd != listener) {
                echo(events[i].data.fd);
                continue;
            }
            for (int fd = -1; (fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0;) {
                watch(poller, fd);
            }
        }
    }
}
