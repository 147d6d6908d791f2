/* What an operator can do to a job: hold, release, abort and remove it, and evict its members. */
#pragma once

#include "server/core/call.h"

void intervene_handle(struct call *call, const Wire__Request *request);
