/*
 * Decides who may use PyTorch's store. Its protocol has no credentials, and workers unpickle what
 * they read, so a connection is served only if it is the job's user's on one of the job's nodes, or
 * comes from an address in --master-allow.
 */
#pragma once

#include "run/gateway/state.h"

/* NULL without memory. */
struct tcpstore_auth *tcpstore_auth_new(struct gateway *gateway);

/* Closes its sockets, and the connections that have yet to be admitted. Accepts NULL. */
void tcpstore_auth_free(struct tcpstore_auth *auth);

/* Takes ownership of the listening socket `fd`, even on failure. */
bool tcpstore_auth_listen(struct tcpstore_auth *auth, int fd);

/* Also takes the connections that a private store hands over on `channel`, which it borrows. */
bool tcpstore_auth_take_handovers(struct tcpstore_auth *auth, int channel);

/* Checks the waiting connections again, because a launcher that may know them has just greeted. */
void tcpstore_auth_recheck(struct tcpstore_auth *auth);
