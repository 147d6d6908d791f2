/* Addresses as users write them, and the endpoints that they stand for. */
#pragma once

#include <sys/socket.h>

#include "base/text.h"

enum {
    DEFAULT_PORT = 29600,
    MOST_ENDPOINTS = 8
};

struct address {
    bool is_unix, is_tls;
    uint16_t port;
    char name[256]; /* A host, or a path. A path that starts with '@' is abstract. */
};

struct endpoint {
    socklen_t size;
    struct sockaddr_storage storage;
};

struct endpoints {
    size_t count;
    struct endpoint items[MOST_ENDPOINTS];
};

/* Reads HOST, HOST:PORT, :PORT, [IPV6]:PORT, a bare IPv6 address or unix:PATH; tcp:// or tls:// may
 * lead. */
bool address_parse(const char *chars, size_t length, uint16_t default_port, struct address *address,
                   struct text *why);

/* Reads a comma-separated list into an array that the caller frees. Sets errno on failure. */
bool address_parse_list(const char *string, struct address **addresses, size_t *count,
                        struct text *why);

struct phrase phrase_address(const struct address *address);
#define ADDRESS(address) (phrase_address(address).chars)

/* Succeeds, without any lookup, for a numeric address, a path or "localhost". */
bool address_resolve_now(const struct address *address, struct endpoints *endpoints);

/* Blocks for a name lookup where one is needed. */
bool address_resolve(const struct address *address, struct endpoints *endpoints, struct text *why);

/* Whether the address is loopback or a Unix socket, judged without a name lookup. */
bool address_is_loopback(const struct address *address);

struct address endpoint_address(const struct endpoint *endpoint);
bool endpoint_is_loopback(const struct endpoint *endpoint); /* Also true for a Unix socket. */
