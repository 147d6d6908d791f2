#include "server/journal/etcd/plea.h"

#include "base/clock.h"
#include "server/journal/etcd/kv.h"

enum {
    PLEAS_PER_LEASE = 5,
    /* In those intervals: a plea may arrive after the client that it was made for, or before. */
    PLEA_DELAY = 3,
    CLIENT_DELAY = 1,
};

void pleas_make(struct pleas *pleas, struct gateway *gateway, const struct survey *survey,
                const char *address, uint64_t silent_ms)
{
    uint32_t interval_ms = gateway->cluster->config.lease_ms / PLEAS_PER_LEASE;
    if (silent_ms >= interval_ms || clock_now_ms() - pleas->made_ms < interval_ms) {
        return;
    }
    /* Under the leader's lease, it goes when the leader does. */
    election_try(gateway,
                 json_pack("[o]", kv_put_leased(gateway, PLEA_KEY, address, survey->lease)),
                 survey);
    pleas->made_ms = clock_now_ms();
}

bool pleas_prevail(struct pleas *pleas, const struct gateway *gateway, const struct survey *survey,
                   uint64_t silent_ms)
{
    uint64_t lease_ms = gateway->cluster->config.lease_ms;
    uint64_t interval_ms = lease_ms / PLEAS_PER_LEASE;
    if (silent_ms < PLEA_DELAY * interval_ms) {
        pleas->seen_ms = 0;
    } else if (survey->plea > pleas->revision && pleas->seen_ms == 0) {
        pleas->seen_ms = clock_now_ms();
    }
    pleas->revision = survey->plea;
    return pleas->seen_ms != 0 && silent_ms >= lease_ms &&
           clock_now_ms() - pleas->seen_ms >= CLIENT_DELAY * interval_ms;
}
