/* Handles an operator's requests to hold, release, abort or remove a job, or to evict members. */
#pragma once

#include "server/core/call.h"

void intervene_handle(struct call *call, const Wire__Request *request);
