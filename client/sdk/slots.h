/* What one rank offers and wants in the exchange that opens communicators, and what it gets. */
#pragma once

#include <assert.h>

#include "layout/mesh_plan.h"
#include "sdk/group.h"

enum {
    /* Rank 0 offers the bootstrap's nonce here. */
    SLOT_NONCE = PLAN_SLOTS,
    SLOT_FIRST_DEVICE
};

struct exchange_slots {
    uint32_t offers[MOST_PARTS + 2]; /* An id for each part, the nonce and the device. */
    muster_view values[MOST_PARTS + 2];
    size_t offer_count;
    uint32_t *wants;
    size_t want_count;
    muster_list received; /* An item for each want. */
};

static inline void slots_offer(struct exchange_slots *slots, uint32_t slot, const void *data,
                               size_t size)
{
    assert(slots->offer_count < LENGTH(slots->offers));
    slots->offers[slots->offer_count] = slot;
    slots->values[slots->offer_count++] = muster_data(data, size);
}

static inline void slots_want(struct exchange_slots *slots, uint32_t slot)
{
    slots->wants[slots->want_count++] = slot;
}
