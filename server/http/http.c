/* Accepts HTTP connections with libevent's server, and adds the limits that it lacks. */
#include "server/http/http.h"

#include <assert.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <event2/event_struct.h>
#include <event2/listener.h>
#include <unistd.h>

#include "base/clock.h"
#include "proto/socket.h"
#include "server/http/client.h"
#include "server/http/local_request.h"

enum {
    MOST_CONNECTIONS = 128, /* Half of the descriptors that --max-connections leaves over. */
    LARGEST_HEAD = 16 << 10,
    PAUSE_MS = 100,
};

struct http {
    struct server *server;
    struct timeval timeout;
    struct list listeners;
    struct list connections; /* The one that has gone longest without a request comes first. */
    size_t connection_count;
};

struct http_listener {
    struct list in_http;
    struct http *http;
    struct evhttp *evhttp;
    struct evconnlistener *acceptor;
    bool encrypts, is_loopback;
};

struct http_connection {
    struct http_client client;
    struct list in_http;
    struct http_listener *listener;
    struct bufferevent *stream;
    struct evhttp_connection *evhttp; /* NULL until adopt() has run. */
    struct event timer;
};

static void http_connection_free(struct http_connection *connection)
{
    struct evhttp_request *request = connection->client.request;
    local_request_cancel(connection->client.local_request);
    /* When a connection fails, libevent leaves its unanswered request to us. */
    if (request != NULL && evhttp_request_get_connection(request) == NULL) {
        evhttp_request_free(request);
    }
    event_del(&connection->timer);
    list_remove(&connection->in_http);
    connection->listener->http->connection_count--;
    bufferevent_decref(connection->stream);
    free(connection);
}

static void on_closed(struct evhttp_connection *evhttp, void *connection)
{
    (void)evhttp;
    http_connection_free(connection);
}

/* Closes the connections that have been idle longest, so idle clients cannot lock out a probe. */
static void close_idlest(struct http *http)
{
    LIST_EACH (struct http_connection, connection, &http->connections, in_http) {
        if (http->connection_count <= MOST_CONNECTIONS) {
            break;
        }
        if (connection->evhttp != NULL) {
            evhttp_connection_free(connection->evhttp);
        }
    }
}

/*
 * Finds libevent's object for a new connection. libevent 2.1 does not show it before the first
 * request, but makes it the argument of the stream's callbacks once it has accepted it.
 */
static void adopt(struct http_connection *connection)
{
    struct http *http = connection->listener->http;
    evconnlistener_enable(connection->listener->acceptor);
    close_idlest(http);
    void *evhttp = NULL;
    bufferevent_getcb(connection->stream, NULL, NULL, NULL, &evhttp);
    if (evhttp == NULL) {
        http_connection_free(connection);
        return;
    }
    connection->evhttp = evhttp;
    assert(evhttp_connection_get_bufferevent(evhttp) == connection->stream);
    evhttp_connection_set_closecb(evhttp, on_closed, connection);
    if (event_add(&connection->timer, &http->timeout) != 0) {
        evhttp_connection_free(evhttp);
    }
}

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct http_connection *connection = argument;
    if (connection->evhttp == NULL) {
        adopt(connection);
    } else {
        evhttp_connection_free(connection->evhttp);
    }
}

static struct bufferevent *new_stream(struct event_base *base, const struct http_listener *listener)
{
    if (!listener->encrypts) {
        return bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    }
    SSL *tls = auth_http_session(listener->http->server->auth);
    return tls == NULL ? NULL
                       : bufferevent_openssl_socket_new(base, -1, tls, BUFFEREVENT_SSL_ACCEPTING,
                                                        BEV_OPT_CLOSE_ON_FREE);
}

/*
 * If this returns NULL, libevent goes on with a plain stream, and on_request() refuses its
 * requests.
 */
static struct bufferevent *on_accepted(struct event_base *base, void *argument)
{
    struct http_listener *listener = argument;
    struct http *http = listener->http;
    struct http_connection *connection = malloc(sizeof *connection);
    struct bufferevent *stream = connection != NULL ? new_stream(base, listener) : NULL;
    if (stream == NULL) {
        free(connection);
        return NULL;
    }
    *connection = (struct http_connection){
        .client = {.server = http->server,
                   .via_loopback = listener->is_loopback,
                   .tls = listener->encrypts ? bufferevent_openssl_get_ssl(stream) : NULL},
        .listener = listener,
        .stream = stream,
    };
    bufferevent_incref(stream);
    bufferevent_setwatermark(stream, EV_READ, 0, 2 * (size_t)LARGEST_HEAD);
    list_append(&http->connections, &connection->in_http);
    evtimer_assign(&connection->timer, base, on_timer, connection);
    event_active(&connection->timer, EV_TIMEOUT, 0);
    if (++http->connection_count > MOST_CONNECTIONS) {
        evconnlistener_disable(listener->acceptor);
    }
    return stream;
}

static void on_request(struct evhttp_request *request, void *argument)
{
    struct http *http = argument;
    LIST_EACH (struct http_connection, connection, &http->connections, in_http) {
        if (connection->evhttp == evhttp_request_get_connection(request)) {
            list_remove(&connection->in_http);
            list_append(&http->connections, &connection->in_http);
            event_add(&connection->timer, &http->timeout);
            connection->client.request = request;
            http_route(&connection->client);
            return;
        }
    }
    evhttp_send_error(request, STATUS_UNAVAILABLE, NULL);
}

static void on_pause_over(evutil_socket_t fd, short what, void *acceptor)
{
    (void)fd;
    (void)what;
    evconnlistener_enable(acceptor);
}

/* Pauses accepting. Without descriptors the socket stays readable, and the loop would spin. */
static void on_accept_failed(struct evconnlistener *acceptor, void *argument)
{
    (void)argument;
    struct timeval pause = clock_timeval(PAUSE_MS);
    if (event_base_once(evconnlistener_get_base(acceptor), -1, EV_TIMEOUT, on_pause_over, acceptor,
                        &pause) == 0) {
        evconnlistener_disable(acceptor);
    }
}

bool http_listen(struct http *http, int fd)
{
    struct event_base *base = http->server->base;
    struct endpoint endpoint = socket_local_endpoint(fd);
    struct evconnlistener *acceptor =
        evconnlistener_new(base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);
    if (acceptor == NULL) {
        close(fd);
        return false;
    }
    struct http_listener *listener = malloc(sizeof *listener);
    struct evhttp *evhttp = listener != NULL ? evhttp_new(base) : NULL;
    if (evhttp == NULL) {
        goto free_listener;
    }
    if (evhttp_bind_listener(evhttp, acceptor) == NULL) {
        goto free_evhttp;
    }
    *listener = (struct http_listener){.http = http,
                                       .evhttp = evhttp,
                                       .acceptor = acceptor,
                                       .encrypts = auth_encrypts(http->server->auth, &endpoint),
                                       .is_loopback = endpoint_is_loopback(&endpoint)};
    list_append(&http->listeners, &listener->in_http);
    evconnlistener_set_error_cb(acceptor, on_accept_failed);
    evhttp_set_max_headers_size(evhttp, LARGEST_HEAD);
    evhttp_set_max_body_size(evhttp, 0);
    evhttp_set_bevcb(evhttp, on_accepted, listener);
    evhttp_set_gencb(evhttp, on_request, http);
    return true;

free_evhttp:
    evhttp_free(evhttp);
free_listener:
    free(listener);
    evconnlistener_free(acceptor);
    return false;
}

struct http *http_new(struct server *server, uint32_t timeout_ms)
{
    struct http *http = malloc(sizeof *http);
    if (http != NULL) {
        *http = (struct http){.server = server, .timeout = clock_timeval(timeout_ms)};
        list_init(&http->listeners);
        list_init(&http->connections);
    }
    return http;
}

void http_free(struct http *http)
{
    if (http == NULL) {
        return;
    }
    LIST_EACH (struct http_connection, connection, &http->connections, in_http) {
        if (connection->evhttp != NULL) {
            evhttp_connection_free(connection->evhttp);
        } else {
            http_connection_free(connection);
        }
    }
    LIST_EACH (struct http_listener, listener, &http->listeners, in_http) {
        evhttp_free(listener->evhttp);
        free(listener);
    }
    free(http);
}
