#include "run/master.h"

#include <errno.h>
#include <unistd.h>

static const char KEY[] = "muster-run/master";

/* Returns the port, which 0 leaves to the system, if it is free; else 0. */
static uint16_t try_port(uint16_t port)
{
    struct endpoints anywhere;
    address_resolve_now(&(struct address){.name = "0.0.0.0", .port = port}, &anywhere);
    int fd = socket_listen(&anywhere.items[0], 1);
    if (fd < 0) {
        return 0;
    }
    struct endpoint bound = socket_local_endpoint(fd);
    close(fd);
    return endpoint_address(&bound).port;
}

static bool choose_address(const struct options *options, const Wire__Joined *joined,
                           struct address *address, struct text *why)
{
    const char *host = joined->node_count == 1 ? "127.0.0.1" : options->environment.host;
    if (options->local_addr != NULL) {
        host = options->local_addr;
    } else if (options->master_addr != NULL && options_are_static(options) &&
               (options->node_rank == 0 || joined->node_count == 1)) {
        host = options->master_addr; /* On a static line, it names the first node. */
    }
    if (!address_parse(host, strlen(host), 0, address, why)) {
        return text_fail(why, "%s; give --local-addr", why->chars);
    }
    address->port = options->master_port > 0 ? try_port((uint16_t)options->master_port) : 0;
    address->port = address->port != 0 ? address->port : try_port(0);
    return address->port != 0 || text_fail(why, "no port is free (%s)", strerror(errno));
}

static bool publish(struct link *link, uint64_t generation, const char *address)
{
    ProtobufCBinaryData key = wire_bytes(KEY, strlen(KEY));
    ProtobufCBinaryData value = wire_bytes(address, strlen(address));
    Wire__Set set = WIRE__SET__INIT;
    set.n_keys = set.n_values = 1;
    set.keys = &key;
    set.values = &value;
    Wire__Request *request = REQUEST(SET, set, &set);
    request->generation = generation;
    request->timeout_ms = WAIT_FOREVER;
    return link_send(link, request, NULL, NULL) != NULL;
}

struct link_call *master_agree(struct link *link, const struct options *options,
                               const Wire__Joined *joined, link_reply_handler *handler,
                               void *context, struct text *why)
{
    struct address address;
    if (joined->rank == 0 && !choose_address(options, joined, &address, why)) {
        return NULL;
    }
    text_fail(why, "out of memory");
    if (joined->rank == 0 && !publish(link, joined->generation, ADDRESS(&address))) {
        return NULL;
    }
    ProtobufCBinaryData key = wire_bytes(KEY, strlen(KEY));
    Wire__Get get = WIRE__GET__INIT;
    get.n_keys = 1;
    get.keys = &key;
    Wire__Request *request = REQUEST(GET, get, &get);
    request->generation = joined->generation;
    request->timeout_ms = options->join_timeout_ms;
    return link_send(link, request, handler, context);
}
