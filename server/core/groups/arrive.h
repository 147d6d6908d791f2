/* The Arrive request: checking it, matching it to an instance, and waiting there. */
#pragma once

#include "server/core/groups/channel.h"

void arrive_handle(struct call *call, const Wire__Request *request);

/* The instance that a call is parked in, or NULL if it is not parked in one. */
struct instance *arrive_instance(const struct call *call);

/* The ranks, in that instance's group, that the call brought. */
const uint32_t *arrive_ranks(const struct call *call, size_t *count);
