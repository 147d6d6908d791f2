/* Exchanges the GPUs that a node's ranks chose, and fails if two chose the same. */
#include "sdk/device_claims.h"

#include "sdk/world.h"

void device_claims_plan(struct device_claims *claims, const struct bootstrap *bootstrap,
                        struct exchange_slots *slots)
{
    const struct world *world = bootstrap->parent->world;
    uint64_t first =
        SLOT_FIRST_DEVICE + (uint64_t)muster_node_rank(bootstrap->parent) * MOST_CLAIMS;
    if (bootstrap->comm_count == 0 || world->host_size < 2 || world->host_size > MOST_CLAIMS ||
        first > UINT32_MAX - MOST_CLAIMS) {
        return;
    }
    struct device_claim *own = &claims->own;
    own->rank = muster_rank(muster_world(bootstrap->parent));
    memcpy(own->name, engine_driver(bootstrap->comms[0]->engine)->device_name, sizeof own->name);
    if (own->name[0] == '\0') {
        return;
    }
    slots_offer(slots, (uint32_t)first + world->host_rank, own, sizeof *own);
    claims->first_want = slots->want_count;
    claims->count = world->host_size;
    for (uint32_t i = 0; i < claims->count; i++) {
        slots_want(slots, (uint32_t)first + i);
    }
}

static bool read_claim(muster_view item, struct device_claim *claim)
{
    if (item.size == sizeof *claim) {
        memcpy(claim, item.data, sizeof *claim);
        claim->name[sizeof claim->name - 1] = '\0';
    }
    return item.size == sizeof *claim;
}

muster_status device_claims_compare(const struct device_claims *claims,
                                    const struct exchange_slots *slots, const char *host,
                                    muster_error *error)
{
    const muster_view *items = slots->received.items + claims->first_want;
    struct device_claim one;
    struct device_claim other;
    for (size_t i = 0; i < claims->count; i++) {
        struct ranks sharers = {0};
        for (size_t j = i; j < claims->count && read_claim(items[i], &one); j++) {
            if (read_claim(items[j], &other) && strcmp(one.name, other.name) == 0) {
                ranks_add(&sharers, (uint32_t)other.rank);
            }
        }
        bool shared = sharers.count > 1;
        if (shared) {
            error_set(error, MUSTER_CONFLICT,
                      "%s on %s use the same GPU, %s; let each see only its own, set the "
                      "config's device, or choose the CPU with MUSTER_BACKEND",
                      RANKS(&sharers), ESCAPED(host), ESCAPED(one.name));
            error_blame(error, &sharers);
        }
        ranks_free(&sharers);
        if (shared) {
            return MUSTER_CONFLICT;
        }
    }
    return MUSTER_OK;
}
