/* Puts a damaged job back in service, with what is whole of its job keys and queues. */
#pragma once

#include "server/core/call.h"

void salvage_handle(struct call *call, const Wire__Request *request);
