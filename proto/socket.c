/* Opens, connects and tunes TCP and Unix sockets. */
#include "proto/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static void enable(int fd, int level, int option)
{
    const int on = 1;
    setsockopt(fd, level, option, &on, sizeof on);
}

/*
 * Turns off the immediate ACKs of a new connection. Our clients speak first and get an answer, so
 * every ACK, even the handshake's last, can ride on data. Accepted sockets inherit the setting.
 */
static void delay_acks(int fd)
{
    const int off = 0;
    setsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &off, sizeof off);
}

static int open_socket(const struct endpoint *endpoint)
{
    int fd = socket(endpoint->storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && endpoint->storage.ss_family != AF_UNIX) {
        enable(fd, IPPROTO_TCP, TCP_NODELAY); /* Accepted sockets inherit it. */
    }
    return fd;
}

static int close_failed(int fd)
{
    int error = errno;
    close(fd);
    errno = error;
    return -1;
}

/*
 * Linux gives connect() even ports first, and once they are taken it searches them all each time.
 * Since 6.8, a socket with a port range of its own, even one without limits, may use any.
 */
static void use_any_port(int fd)
{
    enum {
        LOCAL_PORT_RANGE = 51
    }; /* IP_LOCAL_PORT_RANGE, which older headers lack. */
    const uint32_t unlimited = (uint32_t)UINT16_MAX << 16;
    setsockopt(fd, IPPROTO_IP, LOCAL_PORT_RANGE, &unlimited, sizeof unlimited);
}

/*
 * Detects a TCP self-connection: while nothing listens on a local port, the kernel may give that
 * very port to a client of it. Such a socket is set to free the port as soon as it closes.
 */
static bool is_self_connected(int fd, const struct endpoint *endpoint)
{
    struct endpoint local = socket_local_endpoint(fd);
    const struct sockaddr_in *from =
        (const void *)&local.storage; /* IPv6 has its port there too. */
    const struct sockaddr_in *to = (const void *)&endpoint->storage;
    if (from->sin_port != to->sin_port ||
        !(endpoint_is_loopback(&local) || memcmp(from, to, endpoint->size) == 0)) {
        return false;
    }
    const struct linger abruptly = {.l_onoff = 1};
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &abruptly, sizeof abruptly);
    return true;
}

int socket_connect(const struct endpoint *endpoint)
{
    bool tcp = endpoint->storage.ss_family != AF_UNIX;
    int fd = open_socket(endpoint);
    if (fd >= 0 && tcp) {
        use_any_port(fd);
        delay_acks(fd);
    }
    if (fd >= 0 && connect(fd, (const struct sockaddr *)&endpoint->storage, endpoint->size) != 0 &&
        errno != EINPROGRESS) {
        return close_failed(fd);
    }
    if (fd >= 0 && tcp && is_self_connected(fd, endpoint)) {
        errno = ECONNREFUSED;
        return close_failed(fd);
    }
    return fd;
}

static void remove_dead_socket_file(const struct endpoint *endpoint)
{
    const struct sockaddr_un *path = (const void *)&endpoint->storage;
    struct stat file;
    if (lstat(path->sun_path, &file) != 0 || !S_ISSOCK(file.st_mode)) {
        return;
    }
    int probe = socket_connect(endpoint);
    if (probe >= 0) {
        close(probe);
    } else if (errno == ECONNREFUSED) {
        unlink(path->sun_path);
    }
}

int socket_listen(const struct endpoint *endpoint, int backlog)
{
    int fd = open_socket(endpoint);
    if (fd < 0) {
        return -1;
    }
    if (endpoint->storage.ss_family == AF_UNIX) {
        remove_dead_socket_file(endpoint);
    } else {
        enable(fd, SOL_SOCKET, SO_REUSEADDR);
    }
    if (bind(fd, (const struct sockaddr *)&endpoint->storage, endpoint->size) != 0 ||
        listen(fd, backlog) != 0) {
        return close_failed(fd);
    }
    delay_acks(fd); /* listen() would undo it. */
    return fd;
}

int socket_listen_at(const struct address *address, int backlog)
{
    struct endpoints endpoints;
    if (!address_resolve_now(address, &endpoints)) {
        errno = EINVAL;
        return -1;
    }
    return socket_listen(&endpoints.items[0], backlog);
}

void socket_raise_limit(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

void socket_adopt(int fd)
{
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    enable(fd, IPPROTO_TCP, TCP_NODELAY);
    delay_acks(fd);
}

struct endpoint socket_local_endpoint(int fd)
{
    struct endpoint endpoint = {.size = sizeof endpoint.storage};
    getsockname(fd, (struct sockaddr *)&endpoint.storage, &endpoint.size);
    return endpoint;
}

struct endpoint socket_peer_endpoint(int fd)
{
    struct endpoint endpoint = {.size = sizeof endpoint.storage};
    getpeername(fd, (struct sockaddr *)&endpoint.storage, &endpoint.size);
    return endpoint;
}
