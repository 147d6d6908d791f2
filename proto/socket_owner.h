/* Asks the kernel which user a socket on this host belongs to. For one thread only. */
#pragma once

#include <sys/types.h>

#include "proto/ip.h"

/* Takes the descriptor that look-ups use, which the first of them would do otherwise. */
void socket_owner_prepare(void);

/* False if this host has no open TCP socket that is connected from `source` to `destination`. */
bool socket_owner(struct ip_port source, struct ip_port destination, uid_t *user);

/*
 * The same for the other end of `fd`, a TCP or Unix socket. `pid` becomes that end's process, or
 * 0 where the kernel does not tell, as with TCP.
 */
bool socket_peer_owner(int fd, uid_t *user, pid_t *pid);
