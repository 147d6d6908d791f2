/* The out-of-band channel over which a communicator's members talk without its library. */
#pragma once

#include "backends/watchdog.h"

/* Members make the same calls with the same sizes. Each call blocks, under its watchdog. */
struct oob {
    /* `output` has room for `size` bytes from each member. */
    muster_status (*allgather)(const struct oob *oob, const void *input, void *output, size_t size,
                               struct watchdog *watchdog, muster_error *error);
    muster_status (*broadcast)(const struct oob *oob, void *data, size_t size, int root,
                               struct watchdog *watchdog, muster_error *error);
    muster_status (*send)(const struct oob *oob, const void *data, size_t size, int peer,
                          struct watchdog *watchdog, muster_error *error);
    muster_status (*receive)(const struct oob *oob, void *data, size_t size, int peer,
                             struct watchdog *watchdog, muster_error *error);
    /* Waits until every member is closing the communicator. */
    muster_status (*closing_barrier)(const struct oob *oob, struct watchdog *watchdog,
                                     muster_error *error);
};
