/* musterd --http: probes, metrics, the status as JSON, and the live page. It changes nothing. */
#pragma once

#include "server/net/server.h"

struct http;

/*
 * A client has `timeout_ms` to send a request, and as long again to take the answer and send the
 * next. Returns NULL without memory.
 */
struct http *http_new(struct server *server, uint32_t timeout_ms);

/* Call it before the server is freed. Accepts NULL. */
void http_free(struct http *http);

/* Takes ownership of the listening TCP socket, even on failure. */
bool http_listen(struct http *http, int fd);
