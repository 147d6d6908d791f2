/* A listening socket of the store, whose clients all speak one protocol. */
#pragma once

#include "server/net/server.h"

/* Takes ownership of the listening socket, even on failure. The server closes its gates. */
bool server_listen(struct server *server, int fd, const struct protocol *protocol);
void server_close_listeners(struct server *server);
