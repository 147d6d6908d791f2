/* Measures one link by sending data there and back. */
#pragma once

#include "muster/profile.h"
#include "sdk/comm.h"

/* The caller and `peer` both call. Only the lower of the two gets `link`. */
muster_status ping_pong_measure(muster_comm *comm, int peer, struct watchdog *watchdog,
                                muster_link *link, muster_error *error);
