/* The first request on a connection: who gets a session, or gets theirs back. */
#pragma once

#include "server/core/core.h"

/* Gives `peer` a new or resumed session, or dismisses it. */
void hello_handle(struct core *core, struct peer *peer, const Wire__Request *request);
