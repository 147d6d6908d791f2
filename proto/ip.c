/* Compares, prints and matches IP addresses and networks. */
#include "proto/ip.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/parse.h"

enum {
    V4_AT = 12,
    V4_BITS = 32,
    V6_BITS = 128
};

static const struct ip ANY_V4 = {{[10] = 0xff, [11] = 0xff}};

static struct ip_port read_socket_address(const struct sockaddr *any)
{
    struct ip_port end = {0};
    if (any->sa_family == AF_INET) {
        const struct sockaddr_in *v4 = (const void *)any;
        end = (struct ip_port){ANY_V4, ntohs(v4->sin_port)};
        memcpy(end.ip.bytes + V4_AT, &v4->sin_addr, sizeof v4->sin_addr);
    } else if (any->sa_family == AF_INET6) {
        const struct sockaddr_in6 *v6 = (const void *)any;
        end.port = ntohs(v6->sin6_port);
        memcpy(end.ip.bytes, &v6->sin6_addr, sizeof v6->sin6_addr);
    }
    return end;
}

struct ip_port ip_port_of(const struct endpoint *endpoint)
{
    return read_socket_address((const void *)&endpoint->storage);
}

bool ip_equal(struct ip left, struct ip right)
{
    return memcmp(left.bytes, right.bytes, sizeof left.bytes) == 0;
}

bool ip_is_v4(struct ip ip)
{
    return memcmp(ip.bytes, ANY_V4.bytes, V4_AT) == 0;
}

bool ip_is_loopback(struct ip ip)
{
    return ip_is_v4(ip) ? ip.bytes[V4_AT] == IN_LOOPBACKNET : ip_equal(ip, (struct ip){{[15] = 1}});
}

bool ip_is_wildcard(struct ip ip)
{
    return ip_equal(ip, ANY_V4) || ip_equal(ip, (struct ip){{0}});
}

struct phrase phrase_ip(struct ip ip)
{
    struct phrase phrase = {""};
    bool v4 = ip_is_v4(ip);
    inet_ntop(v4 ? AF_INET : AF_INET6, ip.bytes + (v4 ? V4_AT : 0), phrase.chars,
              sizeof phrase.chars);
    return phrase;
}

struct ips ips_of_host(void)
{
    struct ips ips = {0};
    size_t capacity = 0;
    struct ifaddrs *interfaces = NULL;
    if (getifaddrs(&interfaces) != 0) {
        return ips;
    }
    for (const struct ifaddrs *each = interfaces; each != NULL; each = each->ifa_next) {
        struct ip ip =
            each->ifa_addr != NULL ? read_socket_address(each->ifa_addr).ip : (struct ip){{0}};
        if (!ip_is_wildcard(ip) && !ip_is_loopback(ip) &&
            ARRAY_RESERVE(ips.items, capacity, ips.count + 1)) {
            ips.items[ips.count++] = ip;
        }
    }
    freeifaddrs(interfaces);
    return ips;
}

bool ips_contain(const struct ips *ips, struct ip ip)
{
    for (size_t i = 0; i < ips->count; i++) {
        if (ip_equal(ips->items[i], ip)) {
            return true;
        }
    }
    return false;
}

bool endpoints_are_here(const struct endpoints *endpoints)
{
    struct ips own = ips_of_host();
    bool here = false;
    for (size_t i = 0; i < endpoints->count && !here; i++) {
        struct ip ip = ip_port_of(&endpoints->items[i]).ip;
        here = ip_is_loopback(ip) || ip_is_wildcard(ip) || ips_contain(&own, ip);
    }
    free(own.items);
    return here;
}

bool networks_add(struct networks *networks, const char *cidr, struct text *why)
{
    if (networks->count == MOST_NETWORKS) {
        return text_fail(why, "there are more than %d networks; give wider ones", MOST_NETWORKS);
    }
    const char *slash = strchrnul(cidr, '/');
    struct span span = span_trimmed(cidr, (size_t)(slash - cidr));
    struct phrase address = phrase_of("%.*s", (int)span.length, span.chars);
    struct ip first = ANY_V4;
    bool v4 = inet_pton(AF_INET, address.chars, first.bytes + V4_AT) == 1;
    if (!v4 && inet_pton(AF_INET6, address.chars, first.bytes) != 1) {
        return text_fail(why,
                         "%s is not a network; write it like 10.0.0.0/8, 10.1.2.3 or fd00::/64",
                         QUOTED(cidr));
    }
    int64_t bits = v4 ? V4_BITS : V6_BITS;
    if (*slash != '\0' && !parse_integer(slash + 1, 0, bits, &bits, why)) {
        return text_fail(why, "in %s, the prefix length %s", QUOTED(cidr), why->chars);
    }
    networks->items[networks->count++] =
        (struct network){first, (unsigned)bits + (v4 ? V6_BITS - V4_BITS : 0)};
    return true;
}

static bool network_contains(const struct network *network, struct ip ip)
{
    unsigned whole = network->prefix_bits / 8;
    unsigned rest = network->prefix_bits % 8;
    return ip_is_v4(ip) == ip_is_v4(network->first) &&
           memcmp(ip.bytes, network->first.bytes, whole) == 0 &&
           (rest == 0 || (ip.bytes[whole] ^ network->first.bytes[whole]) >> (8 - rest) == 0);
}

bool networks_contain(const struct networks *networks, struct ip ip)
{
    for (size_t i = 0; i < networks->count; i++) {
        if (network_contains(&networks->items[i], ip)) {
            return true;
        }
    }
    return false;
}
