/* Ends the core's side of a connection with a last reply. */
#pragma once

#include "server/core/state.h"

/*
 * Both functions queue `last_reply` as the peer's last reply, and take over the caller's reference.
 */

/* Detaches the peer from its session, if it has one. */
void peer_dismiss(struct core *core, struct peer *peer, struct outcome *last_reply);

/*
 * Dismisses a peer that has no session, but only after the next commit, because the reason may be
 * stale if this store no longer leads.
 */
void peer_refuse(struct core *core, struct peer *peer, struct outcome *last_reply);
