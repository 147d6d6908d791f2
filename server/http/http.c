/* Listeners and connections: libevent's HTTP server, with the limits that it lacks. */
#include "server/http/http.h"

#include <assert.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <event2/event_struct.h>
#include <event2/listener.h>
#include <unistd.h>

#include "base/clock.h"
#include "proto/socket.h"
#include "server/http/inquiry.h"
#include "server/http/visitor.h"

enum {
    MOST_CONNECTIONS = 128, /* Half of the descriptors that --max-connections leaves over. */
    LARGEST_HEAD = 16 << 10,
    PAUSE_MS = 100,
};

struct http {
    struct server *server;
    struct timeval timeout;
    struct list doors;
    struct list guests; /* The one that has gone longest without a request comes first. */
    size_t guest_count;
};

struct door {
    struct list in_http;
    struct http *http;
    struct evhttp *evhttp;
    struct evconnlistener *listener;
    bool encrypts, is_loopback;
};

struct guest {
    struct visitor visitor;
    struct list in_http;
    struct door *door;
    struct bufferevent *stream;
    struct evhttp_connection *connection; /* NULL until it has been met. */
    struct event timer;
};

static void guest_free(struct guest *guest)
{
    struct evhttp_request *request = guest->visitor.request;
    inquiry_cancel(guest->visitor.inquiry);
    /* When a connection fails, libevent leaves its unanswered request to us. */
    if (request != NULL && evhttp_request_get_connection(request) == NULL) {
        evhttp_request_free(request);
    }
    event_del(&guest->timer);
    list_remove(&guest->in_http);
    guest->door->http->guest_count--;
    bufferevent_decref(guest->stream);
    free(guest);
}

static void on_closed(struct evhttp_connection *connection, void *guest)
{
    (void)connection;
    guest_free(guest);
}

/* Whoever has been idle longest makes room, so idlers cannot lock out a probe. */
static void make_room(struct http *http)
{
    LIST_EACH (struct guest, guest, &http->guests, in_http) {
        if (http->guest_count <= MOST_CONNECTIONS) {
            break;
        }
        if (guest->connection != NULL) {
            evhttp_connection_free(guest->connection);
        }
    }
}

/*
 * libevent 2.1 announces no connection before its first request. But once it has accepted one, that
 * is the argument of the stream's callbacks.
 */
static void meet(struct guest *guest)
{
    struct http *http = guest->door->http;
    evconnlistener_enable(guest->door->listener);
    make_room(http);
    void *connection = NULL;
    bufferevent_getcb(guest->stream, NULL, NULL, NULL, &connection);
    if (connection == NULL) {
        guest_free(guest);
        return;
    }
    guest->connection = connection;
    assert(evhttp_connection_get_bufferevent(connection) == guest->stream);
    evhttp_connection_set_closecb(connection, on_closed, guest);
    if (event_add(&guest->timer, &http->timeout) != 0) {
        evhttp_connection_free(connection);
    }
}

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct guest *guest = argument;
    if (guest->connection == NULL) {
        meet(guest);
    } else {
        evhttp_connection_free(guest->connection);
    }
}

static struct bufferevent *new_stream(struct event_base *base, const struct door *door)
{
    if (!door->encrypts) {
        return bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    }
    SSL *tls = guard_http_session(door->http->server->guard);
    return tls == NULL ? NULL
                       : bufferevent_openssl_socket_new(base, -1, tls, BUFFEREVENT_SSL_ACCEPTING,
                                                        BEV_OPT_CLOSE_ON_FREE);
}

/* Given NULL, libevent goes on with a plain stream, whose requests on_request() does not serve. */
static struct bufferevent *on_accepted(struct event_base *base, void *argument)
{
    struct door *door = argument;
    struct http *http = door->http;
    struct guest *guest = malloc(sizeof *guest);
    struct bufferevent *stream = guest != NULL ? new_stream(base, door) : NULL;
    if (stream == NULL) {
        free(guest);
        return NULL;
    }
    *guest = (struct guest){
        .visitor = {.server = http->server,
                    .via_loopback = door->is_loopback,
                    .tls = door->encrypts ? bufferevent_openssl_get_ssl(stream) : NULL},
        .door = door,
        .stream = stream,
    };
    bufferevent_incref(stream);
    bufferevent_setwatermark(stream, EV_READ, 0, 2 * (size_t)LARGEST_HEAD);
    list_append(&http->guests, &guest->in_http);
    evtimer_assign(&guest->timer, base, on_timer, guest);
    event_active(&guest->timer, EV_TIMEOUT, 0);
    if (++http->guest_count > MOST_CONNECTIONS) {
        evconnlistener_disable(door->listener);
    }
    return stream;
}

static void on_request(struct evhttp_request *request, void *argument)
{
    struct http *http = argument;
    LIST_EACH (struct guest, guest, &http->guests, in_http) {
        if (guest->connection == evhttp_request_get_connection(request)) {
            list_remove(&guest->in_http);
            list_append(&http->guests, &guest->in_http);
            event_add(&guest->timer, &http->timeout);
            guest->visitor.request = request;
            visitor_route(&guest->visitor);
            return;
        }
    }
    evhttp_send_error(request, STATUS_UNAVAILABLE, NULL);
}

static void on_pause_over(evutil_socket_t fd, short what, void *listener)
{
    (void)fd;
    (void)what;
    evconnlistener_enable(listener);
}

/* Out of descriptors, the socket stays readable, and the loop would spin. */
static void on_accept_failed(struct evconnlistener *listener, void *argument)
{
    (void)argument;
    struct timeval pause = clock_timeval(PAUSE_MS);
    if (event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, on_pause_over, listener,
                        &pause) == 0) {
        evconnlistener_disable(listener);
    }
}

bool http_listen(struct http *http, int fd)
{
    struct event_base *base = http->server->base;
    struct endpoint endpoint = socket_local_endpoint(fd);
    struct evconnlistener *listener =
        evconnlistener_new(base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);
    if (listener == NULL) {
        close(fd);
        return false;
    }
    struct door *door = malloc(sizeof *door);
    struct evhttp *evhttp = door != NULL ? evhttp_new(base) : NULL;
    if (evhttp == NULL) {
        goto free_listener;
    }
    if (evhttp_bind_listener(evhttp, listener) == NULL) {
        goto free_evhttp;
    }
    *door = (struct door){.http = http,
                          .evhttp = evhttp,
                          .listener = listener,
                          .encrypts = guard_encrypts(http->server->guard, &endpoint),
                          .is_loopback = endpoint_is_loopback(&endpoint)};
    list_append(&http->doors, &door->in_http);
    evconnlistener_set_error_cb(listener, on_accept_failed);
    evhttp_set_max_headers_size(evhttp, LARGEST_HEAD);
    evhttp_set_max_body_size(evhttp, 0);
    evhttp_set_bevcb(evhttp, on_accepted, door);
    evhttp_set_gencb(evhttp, on_request, http);
    return true;

free_evhttp:
    evhttp_free(evhttp);
free_listener:
    free(door);
    evconnlistener_free(listener);
    return false;
}

struct http *http_new(struct server *server, uint32_t timeout_ms)
{
    struct http *http = malloc(sizeof *http);
    if (http != NULL) {
        *http = (struct http){.server = server, .timeout = clock_timeval(timeout_ms)};
        list_init(&http->doors);
        list_init(&http->guests);
    }
    return http;
}

void http_free(struct http *http)
{
    if (http == NULL) {
        return;
    }
    LIST_EACH (struct guest, guest, &http->guests, in_http) {
        if (guest->connection != NULL) {
            evhttp_connection_free(guest->connection);
        } else {
            guest_free(guest);
        }
    }
    LIST_EACH (struct door, door, &http->doors, in_http) {
        evhttp_free(door->evhttp);
        free(door);
    }
    free(http);
}
