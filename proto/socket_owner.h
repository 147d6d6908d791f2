/*
 * Asks the kernel which user owns a socket on this host. For TCP it uses tcp_diag, or else searches
 * /proc/net. Only one thread may use it.
 */
#pragma once

#include <sys/types.h>

#include "proto/ip.h"

/* Opens the netlink socket ahead of time. Otherwise the first lookup opens it. */
void socket_owner_prepare(void);

/* False if this host has no open TCP socket that is connected from `source` to `destination`. */
bool socket_owner(struct ip_port source, struct ip_port destination, uid_t *user);

/*
 * Finds the owner of the other end of `fd`, a TCP or Unix socket. `pid` becomes that end's process,
 * or 0 for TCP, where the kernel does not tell.
 */
bool socket_peer_owner(int fd, uid_t *user, pid_t *pid);
