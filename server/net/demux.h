/*
 * Shares a private store's port with its launcher: the first byte of a connection tells whose it
 * is.
 */
#pragma once

#include "server/net/server.h"

/* Takes ownership of `fd`, and gives it to connection_accept() or over `server->handover`. */
void demux_accept(struct server *server, int fd);

/* Closes the connections that have not been passed on yet. */
void demux_close(struct server *server);
