#include "run/workers/master.h"

#include <errno.h>
#include <unistd.h>

#include "base/random.h"
#include "proto/socket.h"
#include "run/reservation.h"

/* Below the ports that the kernel hands out by itself, and those that torchrun defaults to. */
enum {
    FIRST_PORT = 20000,
    PORT_COUNT = 6000,
    MOST_TRIES = 100,
};

static const char KEY[] = "muster-run/master";

/* Holding the port itself would keep out a worker that binds without SO_REUSEADDR. */
static bool reserve_port(uint16_t port, int *reservation)
{
    *reservation = reserve(PHRASE("port %u", port));
    if (*reservation < 0) {
        return false;
    }
    int fd = socket_listen_at(&(struct address){.name = "0.0.0.0", .port = port}, 1);
    if (fd < 0) {
        close(*reservation);
        *reservation = -1;
        return false;
    }
    close(fd);
    return true;
}

static bool choose_port(int wanted, uint16_t *port, int *reservation, struct text *why)
{
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        random_fill(port, sizeof *port);
        *port = (uint16_t)(tries == 0 && wanted > 0 ? wanted : FIRST_PORT + *port % PORT_COUNT);
        if (reserve_port(*port, reservation)) {
            return true;
        }
    }
    return text_fail(why, "no port is free (%s); give --master-port", strerror(errno));
}

static bool choose_address(const struct options *options, const Wire__Joined *joined,
                           struct address *address, int *reservation, struct text *why)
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
    return choose_port(options->master_port, &address->port, reservation, why);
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
                               const Wire__Joined *joined, int *reservation,
                               link_reply_handler *handler, void *context, struct text *why)
{
    struct address address;
    if (joined->rank == 0 && !choose_address(options, joined, &address, reservation, why)) {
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
