/* Writes metrics in Prometheus's text format. */
#pragma once

#include <event2/buffer.h>

#include "server/net/server.h"

/*
 * Writes the metrics of the jobs in `status`, which may be NULL. `whole_store` adds those that a
 * job's token may not see. Returns false without memory.
 */
bool metrics_write(struct evbuffer *out, const struct server *server, bool whole_store,
                   const Wire__Status *status);
