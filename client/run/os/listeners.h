/* Opens the listening sockets of one port, of which a host needs one for each address or family. */
#pragma once

#include "proto/address.h"

/* Start one with `= {0}`. */
struct listeners {
    size_t count;
    int fds[MOST_ENDPOINTS];
};

/* Each returns 0 or an errno value. An address family that the host lacks is passed over. */
int listeners_open(struct listeners *listeners, const struct endpoints *endpoints);
int listeners_open_at(struct listeners *listeners, const struct address *numeric);
int listeners_open_everywhere(struct listeners *listeners, uint16_t port);

/* Opens any free port for the job's other nodes, on loopback alone or on every address. */
static inline int listeners_open_any(struct listeners *listeners, bool loopback_only)
{
    return loopback_only ? listeners_open_at(listeners, &(struct address){.name = "127.0.0.1"})
                         : listeners_open_everywhere(listeners, 0);
}

/* The set must be open. */
uint16_t listeners_port(const struct listeners *listeners);

void listeners_close(struct listeners *listeners);
