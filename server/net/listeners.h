/* The store's listening sockets. All clients of one socket speak the same protocol. */
#pragma once

#include "server/net/server.h"

/* Takes ownership of the listening socket, even on failure. server_free() closes it. */
bool server_listen(struct server *server, int fd, const struct protocol *protocol);
void server_close_listeners(struct server *server);
