/* Connects the two nodes of a check, which know each other by a secret. */
#include "run/check/partner.h"

#include <endian.h>
#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "base/clock.h"
#include "proto/socket.h"

enum {
    CONNECT_MS = 3000,       /* The partner's kernel answers, however busy its programs are. */
    PATIENCE_MS = 15 * 1000, /* The partner's test process may not have started yet. */
    GREETING_MS = 250,       /* A stranger's connection must not hold up the partner's. */
    REDIAL_MS = 50,
};

static bool await(int fd, short events, uint32_t ms)
{
    int ready = poll(&(struct pollfd){.fd = fd, .events = events}, 1, (int)ms);
    errno = ready == 0 ? ETIMEDOUT : errno;
    return ready > 0;
}

static bool transfer(const struct partner *partner, bool sends, char *data, size_t size,
                     struct text *why)
{
    while (size > 0) {
        ssize_t moved =
            sends ? send(partner->fd, data, size, MSG_NOSIGNAL) : recv(partner->fd, data, size, 0);
        if (moved > 0) {
            data += moved;
            size -= (size_t)moved;
        } else if (moved == 0 || errno != EAGAIN ||
                   !await(partner->fd, sends ? POLLOUT : POLLIN, partner->patience_ms)) {
            return text_fail(why, "lost the connection (%s)",
                             strerror(moved == 0 ? ECONNRESET : errno));
        }
    }
    return true;
}

bool partner_send(const struct partner *partner, const void *data, size_t size, struct text *why)
{
    return transfer(partner, true, (char *)data, size, why);
}

bool partner_receive(const struct partner *partner, void *data, size_t size, struct text *why)
{
    return transfer(partner, false, data, size, why);
}

/* Returns a connected socket, or -1 with errno set. */
static int connect_within(const struct endpoint *endpoint, uint32_t ms)
{
    int fd = socket_connect(endpoint);
    if (fd < 0) {
        return -1;
    }
    int error = ETIMEDOUT;
    if (await(fd, POLLOUT, ms)) {
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    }
    if (error != 0) {
        close(fd);
        errno = error;
        return -1;
    }
    return fd;
}

/* Dials until the partner accepts. Its previous test process may still be there and hang up. */
static bool dial(struct partner *partner, const struct test_request *request, struct text *why)
{
    struct endpoints endpoints;
    if (!address_resolve(&request->partner, &endpoints, why)) {
        return text_fail(why, "could not resolve %s", ADDRESS(&request->partner));
    }
    uint64_t secret = htole64(request->secret);
    uint64_t since_ms = clock_now_ms();
    uint32_t limit_ms = CONNECT_MS * (uint32_t)endpoints.count;
    for (size_t turn = 0; clock_now_ms() - since_ms < limit_ms; turn++) {
        partner->fd = connect_within(&endpoints.items[turn % endpoints.count], CONNECT_MS);
        if (partner->fd < 0) {
            text_fail(why, "could not connect to %s (%s)", ADDRESS(&request->partner),
                      strerror(errno));
        } else if (partner_send(partner, &secret, sizeof secret, why) &&
                   partner_receive(partner, &(char){0}, 1, why)) {
            return true;
        } else {
            close(partner->fd);
            limit_ms = MAX(limit_ms, PATIENCE_MS);
        }
        poll(NULL, 0, REDIAL_MS);
    }
    return false;
}

/* Checks the caller's secret. It stops waiting when another call comes, as a partner redials. */
static bool admit(int fd, int listener, uint64_t secret, struct text *why)
{
    const struct partner caller = {.fd = fd, .patience_ms = GREETING_MS};
    uint64_t told = 0;
    socket_adopt(fd);
    poll((struct pollfd[]){{.fd = fd, .events = POLLIN}, {.fd = listener, .events = POLLIN}}, 2,
         GREETING_MS);
    return recv(fd, &told, sizeof told, 0) == sizeof told && le64toh(told) == secret &&
           partner_send(&caller, "", 1, why);
}

static bool answer(struct partner *partner, const struct test_request *request, struct text *why)
{
    const struct listeners *listeners = &request->listeners;
    struct pollfd watched[MOST_ENDPOINTS];
    for (size_t i = 0; i < listeners->count; i++) {
        watched[i] = (struct pollfd){.fd = listeners->fds[i], .events = POLLIN};
    }
    uint64_t deadline_ms = clock_now_ms() + PATIENCE_MS;
    while (clock_now_ms() < deadline_ms) {
        poll(watched, listeners->count, (int)clock_left_ms(deadline_ms));
        for (size_t i = 0; i < listeners->count; i++) {
            partner->fd = accept4(listeners->fds[i], NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
            if (partner->fd >= 0 && admit(partner->fd, listeners->fds[i], request->secret, why)) {
                return true;
            }
            if (partner->fd >= 0) {
                close(partner->fd);
            }
        }
    }
    return text_fail(why, "was not called within %s", DURATION(PATIENCE_MS));
}

bool partner_meet(struct partner *partner, const struct test_request *request, struct text *why)
{
    *partner = (struct partner){.leads = request->dials, .patience_ms = PATIENCE_MS};
    return request->dials ? dial(partner, request, why) : answer(partner, request, why);
}
