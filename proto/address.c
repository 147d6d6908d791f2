/* Parses, prints and resolves addresses. */
#include "proto/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/un.h>

#include "base/parse.h"
#include "proto/ip.h"

static const size_t PATH_AT = offsetof(struct sockaddr_un, sun_path);
static const size_t LONGEST_PATH =
    sizeof(struct sockaddr_un) - offsetof(struct sockaddr_un, sun_path) - 1;

static bool parse_path(struct span path, struct address *address, struct text *why)
{
    span_skip(&path, "//");
    if (path.length == 0 || path.length > LONGEST_PATH) {
        return text_fail(why, "a socket's path must have 1 to %zu bytes", LONGEST_PATH);
    }
    address->is_unix = true;
    memcpy(address->name, path.chars, path.length);
    return true;
}

static bool parse_host_and_port(struct span all, struct address *address, struct text *why)
{
    static const char HOST_CHARS[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:%";
    all.length -= all.length > 0 && all.chars[all.length - 1] == '/' ? 1 : 0;
    if (memchr(all.chars, '/', all.length) != NULL) {
        return text_fail(why, "write HOST:PORT, or unix:PATH for a socket file");
    }
    const char *end = all.chars + all.length;
    const char *colon = memchr(all.chars, ':', all.length);
    struct span host = all;
    if (span_skip(&host, "[")) {
        const char *close = memchr(host.chars, ']', host.length);
        if (close == NULL || (close + 1 < end && close[1] != ':')) {
            return text_fail(why, "write an IPv6 address like [::1]:%d", DEFAULT_PORT);
        }
        host.length = (size_t)(close - host.chars);
        colon = close + 1 < end ? close + 1 : NULL;
    } else if (colon != NULL && colon == memrchr(all.chars, ':', all.length)) {
        host.length = (size_t)(colon - all.chars);
    } else {
        colon = NULL;
    }
    int64_t port = address->port;
    if (colon != NULL && !parse_integer(PHRASE("%.*s", (int)(end - colon - 1), colon + 1), 0,
                                        UINT16_MAX, &port, why)) {
        return text_fail(why, "its port %s", why->chars);
    }
    address->port = (uint16_t)port;
    host = span_trimmed(host.chars, host.length);
    if (host.length == 0 && colon != NULL) {
        host = (struct span){"127.0.0.1", strlen("127.0.0.1")};
    }
    memcpy(address->name, host.chars, MIN(host.length, sizeof address->name - 1));
    if (host.length == 0 || strspn(address->name, HOST_CHARS) != host.length) {
        return text_fail(why, "write HOST:PORT, with commas between several addresses");
    }
    return true;
}

bool address_parse(const char *chars, size_t length, uint16_t default_port, struct address *address,
                   struct text *why)
{
    *address = (struct address){.port = default_port};
    struct span rest = span_trimmed(chars, length);
    bool parsed = false;
    if (span_skip(&rest, "unix:")) {
        parsed = parse_path(rest, address, why);
    } else if (rest.length > 0 && memchr(rest.chars + 1, '@', rest.length - 1) != NULL) {
        return text_fail(why, "text with an @ is not an address: a token goes in MUSTER_TOKEN");
    } else {
        address->is_tls = span_skip(&rest, "tls://");
        (void)(address->is_tls || span_skip(&rest, "tcp://") || span_skip(&rest, "muster://"));
        parsed = parse_host_and_port(rest, address, why);
    }
    return parsed ||
           text_fail(why, "%s is not an address: %s", QUOTED_BYTES(chars, length), why->chars);
}

bool address_parse_list(const char *string, struct address **addresses, size_t *count,
                        struct text *why)
{
    size_t most = 1;
    for (const char *at = string; *at != '\0'; at++) {
        most += *at == ',' ? 1 : 0;
    }
    struct address *list = calloc(most, sizeof *list);
    if (list == NULL) {
        return text_fail(why, "out of memory");
    }
    *count = 0;
    for (size_t i = 0; i < most; i++) {
        size_t length = strcspn(string, ",");
        bool stray_comma = span_trimmed(string, length).length == 0 && (*count > 0 || i + 1 < most);
        if (!stray_comma && !address_parse(string, length, DEFAULT_PORT, &list[(*count)++], why)) {
            free(list);
            errno = EINVAL;
            return false;
        }
        string += length + 1;
    }
    *addresses = list;
    return true;
}

struct phrase phrase_address(const struct address *address)
{
    if (address->is_unix) {
        return phrase_of("unix:%s", ESCAPED(address->name));
    }
    /* Without brackets, a host called "unix" would read back as a socket file. */
    bool bracketed = strchr(address->name, ':') != NULL || strcasecmp(address->name, "unix") == 0;
    return phrase_of(bracketed ? "%s[%s]:%u" : "%s%s:%u", address->is_tls ? "tls://" : "",
                     address->name, address->port);
}

static void add_endpoint(struct endpoints *endpoints, const void *socket_address, size_t size)
{
    if (endpoints->count < MOST_ENDPOINTS) {
        struct endpoint *endpoint = &endpoints->items[endpoints->count++];
        *endpoint = (struct endpoint){.size = (socklen_t)size};
        memcpy(&endpoint->storage, socket_address, size);
    }
}

static void add_numeric(struct endpoints *endpoints, const char *host, uint16_t port)
{
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    if (inet_pton(AF_INET, host, &v4.sin_addr) == 1) {
        add_endpoint(endpoints, &v4, sizeof v4);
    } else if (inet_pton(AF_INET6, host, &v6.sin6_addr) == 1) {
        add_endpoint(endpoints, &v6, sizeof v6);
    }
}

bool address_resolve_now(const struct address *address, struct endpoints *endpoints)
{
    endpoints->count = 0;
    if (address->is_unix) {
        struct sockaddr_un path = {.sun_family = AF_UNIX};
        size_t length = strnlen(address->name, LONGEST_PATH);
        bool abstract = address->name[0] == '@';
        memcpy(path.sun_path, address->name, length);
        if (abstract) {
            path.sun_path[0] = '\0';
        }
        add_endpoint(endpoints, &path, PATH_AT + length + (abstract ? 0 : 1));
    } else if (strcasecmp(address->name, "localhost") == 0) {
        add_numeric(endpoints, "127.0.0.1", address->port);
        add_numeric(endpoints, "::1", address->port);
    } else {
        add_numeric(endpoints, address->name, address->port);
    }
    return endpoints->count > 0;
}

bool address_resolve(const struct address *address, struct endpoints *endpoints, struct text *why)
{
    if (address_resolve_now(address, endpoints)) {
        return true;
    }
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found = NULL;
    int result = getaddrinfo(address->name, PHRASE("%u", address->port), &hints, &found);
    if (result != 0) {
        return text_fail(why, "the name lookup for %s failed (%s)", QUOTED(address->name),
                         gai_strerror(result));
    }
    for (const struct addrinfo *each = found; each != NULL; each = each->ai_next) {
        add_endpoint(endpoints, each->ai_addr, each->ai_addrlen);
    }
    freeaddrinfo(found);
    return true;
}

struct address endpoint_address(const struct endpoint *endpoint)
{
    struct address address = {.name = "?"};
    const void *any = &endpoint->storage;
    if (endpoint->storage.ss_family == AF_INET) {
        const struct sockaddr_in *v4 = any;
        inet_ntop(AF_INET, &v4->sin_addr, address.name, sizeof address.name);
        address.port = ntohs(v4->sin_port);
    } else if (endpoint->storage.ss_family == AF_INET6) {
        const struct sockaddr_in6 *v6 = any;
        inet_ntop(AF_INET6, &v6->sin6_addr, address.name, sizeof address.name);
        address.port = ntohs(v6->sin6_port);
    } else if (endpoint->storage.ss_family == AF_UNIX) {
        address.is_unix = true;
        if (endpoint->size > PATH_AT) {
            memcpy(address.name, (const char *)any + PATH_AT, endpoint->size - PATH_AT);
        }
        if (address.name[0] == '\0') {
            address.name[0] = '@';
        }
    }
    return address;
}

bool endpoint_is_loopback(const struct endpoint *endpoint)
{
    return endpoint->storage.ss_family == AF_UNIX || ip_is_loopback(ip_port_of(endpoint).ip);
}

bool address_is_loopback(const struct address *address)
{
    struct endpoints endpoints;
    return address_resolve_now(address, &endpoints) && endpoint_is_loopback(&endpoints.items[0]);
}
