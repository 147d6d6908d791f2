/* Prometheus's text format. docs/monitoring.md lists the metrics. */
#pragma once

#include <event2/buffer.h>

#include "server/net/server.h"

/*
 * Writes the jobs of `status`, unless it is NULL, and with `whole_store` what a job's token may not
 * see. False without memory.
 */
bool metrics_write(struct evbuffer *out, const struct server *server, bool whole_store,
                   const Wire__Status *status);
