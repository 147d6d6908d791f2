#include "run/master.h"

#include <errno.h>
#include <stdio.h>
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
    } else if (options_are_static(options) && !options->standalone &&
               (options->node_rank == 0 || joined->node_count == 1)) {
        /* On a static line, these name the first node. */
        const char *given = options->master_addr;
        host = given != NULL ? given : host;
    }
    if (!address_parse(host, strlen(host), 0, address, why)) {
        return text_fail(why, "%s; give --local-addr", why->chars);
    }
    address->port = options->master_port > 0 ? try_port((uint16_t)options->master_port) : 0;
    address->port = address->port != 0 ? address->port : try_port(0);
    return address->port != 0 || text_fail(why, "no port is free (%s)", strerror(errno));
}

static bool publish(struct link *link, Wire__Request request, const char *address)
{
    ProtobufCBinaryData key = wire_bytes(KEY, strlen(KEY));
    ProtobufCBinaryData value = wire_bytes(address, strlen(address));
    Wire__Set set = WIRE__SET__INIT;
    set.n_keys = set.n_values = 1;
    set.keys = &key;
    set.values = &value;
    request.op_case = WIRE__REQUEST__OP_SET;
    request.set = &set;
    return link_send(link, &request, NULL, NULL) != NULL;
}

struct link_call *master_agree(struct link *link, const struct options *options,
                               const Wire__Joined *joined, link_reply_handler *handler,
                               void *context, struct text *why)
{
    Wire__Request request = WIRE__REQUEST__INIT;
    request.generation = joined->generation;
    request.timeout_ms = options->join_timeout_ms;
    struct address address;
    if (joined->rank == 0 && !choose_address(options, joined, &address, why)) {
        return NULL;
    }
    text_fail(why, "out of memory");
    if (joined->rank == 0 && !publish(link, request, ADDRESS(&address))) {
        return NULL;
    }
    ProtobufCBinaryData key = wire_bytes(KEY, strlen(KEY));
    Wire__Get get = WIRE__GET__INIT;
    get.n_keys = 1;
    get.keys = &key;
    request.op_case = WIRE__REQUEST__OP_GET;
    request.get = &get;
    return link_send(link, &request, handler, context);
}
