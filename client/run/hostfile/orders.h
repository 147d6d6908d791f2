/* Which hosts a job runs on, and what each is told: the folder, the variables and the line. */
#pragma once

#include <event2/buffer.h>
#include <limits.h>

#include "run/hostfile/hosts.h"
#include "run/options.h"

struct orders {
    const struct options *options;
    struct hosts hosts;
    uint32_t min_nodes, max_nodes;
    bool needs_endpoint;     /* Nothing names a store, so one of the hosts is to run it. */
    char launcher[PATH_MAX]; /* Of muster-run, here and on every host. */
    struct evbuffer *common; /* The orders that all hosts get. */
};

/* Call orders_free() whether or not this succeeds. */
bool orders_prepare(struct orders *orders, const struct options *options, struct text *why);
void orders_free(struct orders *orders);

/* Writes the orders for one host. `offered` is where the first host can run the store. */
bool orders_write(const struct orders *orders, size_t index, const struct address *offered,
                  struct evbuffer *out);
