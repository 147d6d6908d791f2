/* Opens the sockets that musterd's options name, and says what is wrong if it cannot. */
#pragma once

#include <event2/event_struct.h>

#include "proto/marker.h"
#include "server/http/http.h"
#include "server/options.h"

/* Start one with `= {0}`. */
struct sockets {
    struct socket {
        struct address address;
        const struct protocol *protocol;
        bool is_local, own_file;
        bool is_marked; /* The store will want the same port after a restart. */
        struct marker marker;
    } items[MOST_LISTENERS * (MOST_ENDPOINTS + 1) * 3];
    size_t count;
    struct http *http;
    struct event marking;
};

/* Logs a failure. Call sockets_close() in any case, before the server is freed. */
bool sockets_open(struct sockets *sockets, struct server *server,
                  const struct server_options *options);
void sockets_close(struct sockets *sockets);

/* Keeps launchers off a standing store's ports, from now until a minute after it has gone. */
void sockets_mark(struct sockets *sockets, struct event_base *base);

/*
 * Logs each address. Call it once all else is ready, since scripts take "listening" to mean that.
 */
void sockets_announce(const struct sockets *sockets);

/* The first address of Muster's own protocol that other hosts can reach, or else the very first. */
const struct address *sockets_main_address(const struct sockets *sockets);
