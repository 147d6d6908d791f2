/* The out-of-band channel of backends/oob.h, over the store. */
#pragma once

#include "backends/oob.h"
#include "sdk/group.h"

struct store_oob {
    struct oob oob;
    muster_group *group;
    struct phrase tag; /* The same for all members, and used for nothing else in the store. */
};

struct store_oob store_oob_new(muster_group *group, struct phrase tag);

/* These fail the call that the other members may be waiting in, as the caller will not make it. */
void store_oob_fail_allgather(const struct store_oob *channel, const muster_error *cause);
void store_oob_fail_closing_barrier(const struct store_oob *channel, const muster_error *cause);
