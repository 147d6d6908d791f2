/* Plans which hosts a job runs on, and each one's folder, variables and command line. */
#pragma once

#include <event2/buffer.h>
#include <limits.h>

#include "run/config/options.h"
#include "run/hostfile/hosts.h"

struct remote_plan {
    const struct options *options;
    struct hosts hosts;
    uint32_t min_nodes, max_nodes;
    bool needs_endpoint;     /* Nothing names a store, so one of the hosts is to run it. */
    char launcher[PATH_MAX]; /* The path of muster-run, here and on every host. */
    struct evbuffer *common; /* The commands that all hosts get. */
};

/* Call remote_plan_free() whether or not this succeeds. */
bool remote_plan_prepare(struct remote_plan *plan, const struct options *options, struct text *why);
void remote_plan_free(struct remote_plan *plan);

/* Writes the commands for one host. `offered` is where the first host can run the store. */
bool remote_plan_write(const struct remote_plan *plan, size_t index, const struct address *offered,
                       struct evbuffer *out);
