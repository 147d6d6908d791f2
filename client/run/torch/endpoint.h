/*
 * Speaks PyTorch's TCPStore protocol to one generation's workers on this node, and keeps their
 * keys in that generation over the launcher's link to the store.
 */
#pragma once

#include <sys/types.h>

#include "link/link.h"

/* With the port, for the workers' MASTER_ADDR. They also need TORCHELASTIC_USE_AGENT_STORE=True. */
#define TORCH_ENDPOINT_HOST "127.0.0.1"

struct torch_endpoint;

/*
 * Listens on a fresh loopback port, for the launching user only. `joined` is the store's answer to
 * the launcher's join for `processes` workers. The link and `job` must outlive the endpoint.
 */
muster_status torch_endpoint_new(struct event_base *base, struct link *link, const char *job,
                                 const Wire__Joined *joined, uint32_t processes,
                                 struct torch_endpoint **endpoint, muster_error *error);

/* Disconnects the workers and cancels their waits. Accepts NULL. */
void torch_endpoint_free(struct torch_endpoint *endpoint);

uint16_t torch_endpoint_port(const struct torch_endpoint *endpoint);

/*
 * Workers count from 0, and have the RANK `joined->rank + worker`. Connections from `pid` and its
 * descendants are that rank's from now on.
 */
void torch_endpoint_started(struct torch_endpoint *endpoint, uint32_t worker, pid_t pid);

/*
 * Call this before telling the store of the exit. PyTorch does not wait for its writes, so a
 * worker's last ones may still be unread, and this passes them on.
 */
void torch_endpoint_exited(struct torch_endpoint *endpoint, uint32_t worker);
