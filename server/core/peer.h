/* The core's end of a connection: what it is sent next, what it is charged, and how it ends. */
#pragma once

#include "server/core/state.h"

/* Both queue the peer's last reply, and give up the caller's share of `farewell`. */

/* Detaches the peer from its session, if it has one. */
void peer_dismiss(struct core *core, struct peer *peer, struct outcome *farewell);

/* For a peer without a session, on grounds that a deposed leader must keep to itself. */
void peer_refuse(struct core *core, struct peer *peer, struct outcome *farewell);
