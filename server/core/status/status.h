/* The requests that describe jobs. They change nothing, and their replies are bounded. */
#pragma once

#include "server/core/call.h"

void status_query(struct call *call, const Wire__Request *request);

/* Every node of a generation, without the bound. */
void status_nodes(struct call *call, const Wire__Request *request);
