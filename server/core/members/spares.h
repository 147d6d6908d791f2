/* Gives each vacant place to the spare that is closest in the network to the node it replaces. */
#pragma once

#include "server/core/job.h"

/*
 * Returns how close two nodes are: more is closer, and 0 is nothing in common. An NVLink domain
 * counts for more than any switch.
 */
unsigned participants_closeness(const struct participant *a, const struct participant *b);

/*
 * Sets `last_node` of at most `room` spares to a vacant place of the last generation. Spares that
 * are close to no such place are left alone. Sorts `spares` by host, which breaks ties.
 */
void spares_take_places(const struct job *job, struct participant **spares, size_t count,
                        size_t room);
