/* Opening sockets, with the settings that all of ours have. */
#pragma once

#include "proto/address.h"

/* The first three return a non-blocking, close-on-exec socket, or -1 with errno set. */

/* Starts to connect. The peer sees the connection with the first data, or after 0.2 s. */
int socket_connect(const struct endpoint *endpoint);

/* Port 0 takes a free one. A Unix socket file that nobody serves is replaced. */
int socket_listen(const struct endpoint *endpoint, int backlog);

/* Like socket_listen(), for a numeric address or a path. */
int socket_listen_at(const struct address *address, int backlog);

/* Lets this process open as many sockets as its hard limit allows. For programs only. */
void socket_raise_limit(void);

/* Gives an inherited socket the settings of those above. */
void socket_adopt(int fd);

struct endpoint socket_local_endpoint(int fd);
struct endpoint socket_peer_endpoint(int fd);
