/* One HTTP client, and the functions that respond to its current request. */
#pragma once

#include <event2/buffer.h>
#include <event2/http.h>
#include <jansson.h>

#include "server/http/http.h"
#include "server/net/auth.h"

enum http_status {
    STATUS_OK = 200,
    STATUS_BAD_REQUEST = 400,
    STATUS_UNAUTHORIZED = 401,
    STATUS_FORBIDDEN = 403,
    STATUS_NOT_FOUND = 404,
    STATUS_WRONG_METHOD = 405,
    STATUS_WRONG_HOST = 421,
    STATUS_UNAVAILABLE = 503,
};

struct http_client {
    struct server *server;
    bool via_loopback; /* It came to a socket that only this machine can reach. */
    const SSL *tls;    /* NULL without TLS. */

    struct evhttp_request *request; /* NULL once it is answered. */
    struct grant grant;
    struct local_request *local_request; /* Set while the core is being asked. */
};

/* Answers `client->request`, now or later. */
void http_route(struct http_client *client);

/* Where the answer's body is written. */
struct evbuffer *http_response_body(const struct http_client *client);

void http_add_header(const struct http_client *client, const char *name, const char *value);

/* Sends the response, with what http_response_body() holds. */
void http_respond(struct http_client *client, enum http_status status, const char *content_type);

/* Sends `value`, which it takes over, and which may be NULL for lack of memory. */
void http_respond_json(struct http_client *client, enum http_status status, json_t *value);

/* Sends {"error": {"message": ...}} in place of whatever the body holds. */
void http_respond_error(struct http_client *client, enum http_status status, const char *format,
                        ...) PRINTF_LIKE(3, 4);
