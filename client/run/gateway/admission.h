/*
 * Decides who may use PyTorch's store. Its protocol has no credentials, and workers unpickle what
 * they read, so a connection is served only if it is the job's user's on one of the job's nodes, or
 * comes from an address in --master-allow.
 */
#pragma once

#include "run/gateway/state.h"

/* NULL without memory. */
struct admission *admission_new(struct gateway *gateway);

/* Closes its sockets, and the connections that have yet to be admitted. Accepts NULL. */
void admission_free(struct admission *admission);

/* Takes ownership of the listening socket `fd`, even on failure. */
bool admission_listen(struct admission *admission, int fd);

/* Also takes the connections that a private store hands over on `channel`, which it borrows. */
bool admission_take_handovers(struct admission *admission, int channel);

/* A launcher has greeted us, and may know some of the connections that are waiting. */
void admission_review(struct admission *admission);
