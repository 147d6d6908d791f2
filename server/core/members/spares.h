/* Which spare takes which place: the one that is closest in the network to the node it replaces. */
#pragma once

#include "server/core/job.h"

/* The greater, the closer; 0 for nothing in common. An NVLink domain counts above any switch. */
unsigned claims_closeness(const struct claim *a, const struct claim *b);

/*
 * Gives up to `room` of `spares` a place of the last generation that nobody in the lobby has, as
 * their `last_node`. Those that are close to no such place are left as they are. It sorts
 * `spares` by host, which breaks ties.
 */
void spares_take_places(const struct job *job, struct claim **spares, size_t count, size_t room);
