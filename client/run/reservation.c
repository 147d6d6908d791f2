#include "run/reservation.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/hash.h"
#include "proto/socket.h"

/* Abstract sockets have the scope of ports, and go with their holder. Their names are short. */
int reserve(const char *name)
{
    struct address address = {.is_unix = true};
    snprintf(address.name, sizeof address.name, "@muster-reserved-%016" PRIx64,
             hash_bytes(&(struct hash_key){{0}}, name, strlen(name)));
    return socket_listen_at(&address, 1);
}
