/* IP addresses in one form, with IPv4 mapped into IPv6, and lists and networks of them. */
#pragma once

#include <netinet/in.h>

#include "proto/address.h"

enum {
    MOST_NETWORKS = 64
};

struct ip {
    uint8_t bytes[16];
};

/* One end of a TCP connection. */
struct ip_port {
    struct ip ip;
    uint16_t port;
};

/* Returns zeroes for a Unix socket. */
struct ip_port ip_port_of(const struct endpoint *endpoint);

bool ip_equal(struct ip left, struct ip right);
bool ip_is_v4(struct ip ip);
bool ip_is_loopback(struct ip ip);
bool ip_is_wildcard(struct ip ip);

struct phrase phrase_ip(struct ip ip);
#define IP(ip) (phrase_ip(ip).chars)

struct ips {
    size_t count;
    struct ip *items;
};

/* The addresses of this host's interfaces, without loopback. The caller frees the items. */
struct ips ips_of_host(void);
bool ips_contain(const struct ips *ips, struct ip ip);

/* Whether any of the endpoints leads to this host. */
bool endpoints_are_here(const struct endpoints *endpoints);

struct networks {
    size_t count;
    struct network {
        struct ip first;
        unsigned prefix_bits;
    } items[MOST_NETWORKS];
};

/* Adds a network such as 10.0.0.0/8 or fd00::/64, or a single address. */
bool networks_add(struct networks *networks, const char *cidr, struct text *why);
bool networks_contain(const struct networks *networks, struct ip ip);
