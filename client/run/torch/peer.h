/* Who is at the other end of a loopback TCP connection. Such a socket carries no credentials. */
#pragma once

#include <sys/types.h>

#include "base/text.h"

/* Finds the user whose socket is connected to `fd`, an accepted IPv4 socket. */
bool peer_user(int fd, uid_t *user, struct text *why);
