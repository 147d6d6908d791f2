/* For --master=rank0: an address on the node of rank 0 that its worker may bind. */
#pragma once

#include "link/link.h"
#include "run/options.h"

/*
 * The first node chooses the address and publishes it; every node asks for it. `handler` gets a
 * reply whose one value is HOST:PORT. NULL, with `why`, on failure. On the first node,
 * `reservation` becomes a descriptor that keeps other launchers off the port until it is closed.
 */
struct link_call *master_agree(struct link *link, const struct options *options,
                               const Wire__Joined *joined, int *reservation,
                               link_reply_handler *handler, void *context, struct text *why);
