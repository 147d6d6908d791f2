/* Opens or inherits each listening socket, and gives it to the code for its protocol. */
#include "server/sockets.h"

#include <errno.h>
#include <unistd.h>

#include "base/clock.h"
#include "proto/socket.h"
#include "server/net/listeners.h"

/* Marks the sockets that are for server/http. */
static const struct protocol HTTP_PROTOCOL = {.carries_tokens = true};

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

/* `asked` is the address as it was given, or NULL for an inherited socket. */
static bool serve(struct server *server, int fd, const struct protocol *protocol,
                  const struct address *asked, struct sockets *sockets)
{
    struct endpoint endpoint = socket_local_endpoint(fd);
    struct socket *socket = &sockets->items[sockets->count++];
    *socket = (struct socket){.address = endpoint_address(&endpoint), .protocol = protocol};
    socket->address.is_tls = protocol->carries_tokens && auth_encrypts(server->auth, &endpoint);
    socket->is_local = endpoint_is_loopback(&endpoint);
    socket->own_file = asked != NULL && asked->is_unix && asked->name[0] != '@';
    socket->is_marked = !socket->address.is_unix && (asked == NULL || asked->port != 0);
    marker_init(&socket->marker, ip_port_of(&endpoint));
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
        if (!auth_may_listen(server->auth, &endpoints.items[i], protocol->carries_tokens, &why)) {
            log_line(LOG_ERROR, "will not listen on %s: %s", ADDRESS(address), why.chars);
            return false;
        }
    }
    if (address->is_tls && (!protocol->carries_tokens || auth_tls(server->auth) == NULL)) {
        log_line(LOG_ERROR, "cannot listen on %s: %s", ADDRESS(address),
                 protocol->carries_tokens ? "TLS needs --tls-cert"
                                          : "PyTorch's protocol has no TLS");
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
        if (!serve(server, fd, protocol, address, sockets)) {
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
    if (!auth_may_listen(server->auth, &local, true, &why)) {
        struct address address = endpoint_address(&local);
        log_line(LOG_ERROR, "will not serve the inherited socket at %s: %s", ADDRESS(&address),
                 why.chars);
        return false;
    }
    socket_adopt(fd);
    return serve(server, fd, protocol, NULL, sockets);
}

/* Returns the first socket of Muster's own protocol that other hosts can reach, or NULL. */
static const struct socket *find_main_socket(const struct sockets *sockets)
{
    for (const struct socket *socket = sockets->items; socket < sockets->items + sockets->count;
         socket++) {
        if (socket->protocol == &NATIVE_PROTOCOL && !socket->is_local) {
            return socket;
        }
    }
    return NULL;
}

bool sockets_open(struct sockets *sockets, struct server *server,
                  const struct server_options *options)
{
    sockets->http = http_new(server, options->http_timeout_ms);
    bool opened = sockets->http != NULL;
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
    if (options->handover_fds.count > 0) {
        server->handover = options->handover_fds.items[options->handover_fds.count - 1];
    }
    if (opened && find_main_socket(sockets) == NULL) {
        server->config.loopback_only = true;
        core_note_loopback_only(server->core);
    }
    return opened;
}

static bool refresh_markers(struct sockets *sockets)
{
    bool refreshed = true;
    for (size_t i = 0; i < sockets->count; i++) {
        refreshed &= !sockets->items[i].is_marked || marker_refresh(&sockets->items[i].marker);
    }
    return refreshed;
}

static void on_marking(evutil_socket_t fd, short what, void *sockets)
{
    (void)fd;
    (void)what;
    refresh_markers(sockets);
}

void sockets_mark(struct sockets *sockets, struct event_base *base)
{
    if (!refresh_markers(sockets)) {
        log_line(LOG_WARNING,
                 "cannot leave a marker (%s), so a launcher on this host could take the store's "
                 "port while it restarts; set MUSTER_MARKER_DIR, for both, to a folder they share",
                 strerror(errno));
    }
    struct timeval interval = clock_timeval(MARKER_REFRESH_MS);
    event_assign(&sockets->marking, base, -1, EV_PERSIST, on_marking, sockets);
    event_add(&sockets->marking, &interval);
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

void sockets_announce(const struct sockets *sockets)
{
    for (size_t i = 0; i < sockets->count; i++) {
        announce(&sockets->items[i]);
    }
}

const struct address *sockets_main_address(const struct sockets *sockets)
{
    const struct socket *socket = find_main_socket(sockets);
    return &(socket != NULL ? socket : sockets->items)->address;
}

void sockets_close(struct sockets *sockets)
{
    http_free(sockets->http);
    if (event_initialized(&sockets->marking)) {
        event_del(&sockets->marking);
        refresh_markers(sockets);
    }
    for (size_t i = 0; i < sockets->count; i++) {
        marker_close(&sockets->items[i].marker);
        if (sockets->items[i].own_file) {
            unlink(sockets->items[i].address.name);
        }
    }
}
