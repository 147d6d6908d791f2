/* One HTTP connection, and the request that it is waiting to have answered. */
#pragma once

#include <event2/buffer.h>
#include <event2/http.h>
#include <jansson.h>

#include "server/http/http.h"
#include "server/net/guard.h"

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

struct visitor {
    struct server *server;
    bool via_loopback; /* It came to a socket that only this machine can reach. */
    const SSL *tls;    /* Or NULL. */

    struct evhttp_request *request; /* Until it is answered. */
    struct grant grant;
    struct inquiry *inquiry; /* Set while the core is being asked. */
};

/* Answers `visitor->request`, now or later. */
void visitor_route(struct visitor *visitor);

/* Where the answer's body is written. */
struct evbuffer *visitor_body(const struct visitor *visitor);

void visitor_add_header(const struct visitor *visitor, const char *name, const char *value);

/* Sends the body. */
void visitor_answer(struct visitor *visitor, enum http_status status, const char *content_type);

/* Sends `value`, which it takes over, and which may be NULL for lack of memory. */
void visitor_answer_json(struct visitor *visitor, enum http_status status, json_t *value);

/* Sends {"error": {"message": ...}} in place of whatever the body holds. */
void visitor_refuse(struct visitor *visitor, enum http_status status, const char *format, ...)
    PRINTF_LIKE(3, 4);
