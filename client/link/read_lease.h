/* The store's promise that the values which came with a lease are still current. */
#pragma once

#include "base/clock.h"
#include "proto/operation.h"

/* Start one with `= {0}`. */
struct read_lease {
    uint64_t epoch; /* The store's number for the lease, valid on one connection only. */
    uint64_t term;  /* Grows whenever the values cached so far become invalid. */
    uint64_t until_ms;
};

static inline void read_lease_void(struct read_lease *lease)
{
    *lease = (struct read_lease){.term = lease->term + 1};
}

/* A lease of the same epoch renews all earlier ones, even if they have run out. */
static inline void read_lease_renew(struct read_lease *lease, uint64_t epoch, uint64_t asked_ms)
{
    if (epoch != lease->epoch) {
        read_lease_void(lease);
        lease->epoch = epoch;
    }
    lease->until_ms = MAX(lease->until_ms, asked_ms + READ_LEASE_MS);
}

/* Whether a value that was cached in `term` is still current. */
static inline bool read_lease_covers(const struct read_lease *lease, uint64_t term)
{
    return term == lease->term && clock_boot_ms() < lease->until_ms;
}
