/* The requests that describe jobs. They change nothing, and their replies are bounded. */
#pragma once

#include "server/core/call.h"

void status_query(struct call *call, const Wire__Request *request);

/* Lists every node of a generation, however many there are. */
void status_nodes(struct call *call, const Wire__Request *request);
void status_node_ranks(struct call *call, const Wire__Request *request);
