/* Draws a job's measured links as heat maps of bounded size, for storectl and the status page. */
#pragma once

#include "server/core/call.h"

void link_maps_query(struct call *call, const Wire__Request *request);
