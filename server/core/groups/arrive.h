/* Handles the Arrive request: checks it, matches it to an instance, and parks it there. */
#pragma once

#include "server/core/groups/channel.h"

void arrive_handle(struct call *call, const Wire__Request *request);

/* Returns the instance that the call is parked in, or NULL. */
struct instance *arrive_instance(const struct call *call);

/* Returns the ranks that the call arrived for, numbered within that instance's group. */
const uint32_t *arrive_ranks(const struct call *call, size_t *count);
