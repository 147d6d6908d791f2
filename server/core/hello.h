/* Handles the first request on a connection, which opens a session or resumes one. */
#pragma once

#include "server/core/core.h"

/* Gives `peer` a new or resumed session, or dismisses it. */
void hello_handle(struct core *core, struct peer *peer, const Wire__Request *request);
