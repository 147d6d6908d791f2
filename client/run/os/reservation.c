/* Reserves names on this host by binding abstract sockets. */
#include "run/os/reservation.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/hash.h"
#include "proto/socket.h"

/*
 * Binds an abstract socket, which has the scope of a port and goes with its holder. Its name must
 * be short, hence the hash.
 */
int reserve(const char *name)
{
    struct address address = {.is_unix = true};
    snprintf(address.name, sizeof address.name, "@muster-reserved-%016" PRIx64,
             hash_bytes(&(struct hash_key){{0}}, name, strlen(name)));
    return socket_listen_at(&address, 1);
}
