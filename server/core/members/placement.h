/* Assigns ranks by pins first, then by topology labels, then in natural host order. */
#pragma once

#include "server/core/members/participant.h"

enum placement_result {
    PLACED,
    PLACEMENT_NO_ROOM,
    PLACEMENT_NO_MEMORY
};

/*
 * Sets each participant's first, node, local_rank and local_size, and sorts the participants by
 * rank. Their counts add up to `size`, and their rank pins are in range and do not overlap.
 */
enum placement_result placement_assign(struct participant **participants, size_t count,
                                       uint32_t size, uint32_t *node_count);
