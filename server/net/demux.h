/* Sorts a private store's new connections by their first byte: its own, and its launcher's. */
#pragma once

#include "server/net/server.h"

/* Takes ownership of `fd`, and gives it to connection_accept() or over `server->handover`. */
void demux_accept(struct server *server, int fd);

/* Closes the connections that have yet to be sorted. */
void demux_close(struct server *server);
