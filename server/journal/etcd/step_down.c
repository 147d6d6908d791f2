/* Writes a standby's request to step down, and decides when the leader follows it. */
#include "server/journal/etcd/step_down.h"

#include "base/clock.h"
#include "server/journal/etcd/kv.h"

enum {
    REQUESTS_PER_LEASE = 5,
    /*
     * In intervals between requests: how long a request may lag behind its client, or the client
     * behind it.
     */
    REQUEST_DELAY = 3,
    CLIENT_DELAY = 1,
};

void step_down_request(struct step_down *step_down, struct etcd_client *client,
                       const struct etcd_meta *meta, const char *address, uint64_t silent_ms)
{
    uint32_t interval_ms = client->cluster->config.lease_ms / REQUESTS_PER_LEASE;
    if (silent_ms >= interval_ms || clock_now_ms() - step_down->requested_ms < interval_ms) {
        return;
    }
    /* The key is under the leader's lease, so it goes when the leader does. */
    election_try(
        client, json_pack("[o]", kv_put_leased(client, STEP_DOWN_KEY, address, meta->lease)), meta);
    step_down->requested_ms = clock_now_ms();
}

bool step_down_is_due(struct step_down *step_down, const struct etcd_client *client,
                      const struct etcd_meta *meta, uint64_t silent_ms)
{
    uint64_t lease_ms = client->cluster->config.lease_ms;
    uint64_t interval_ms = lease_ms / REQUESTS_PER_LEASE;
    if (silent_ms < REQUEST_DELAY * interval_ms) {
        step_down->seen_ms = 0;
    } else if (meta->step_down_revision > step_down->revision && step_down->seen_ms == 0) {
        step_down->seen_ms = clock_now_ms();
    }
    step_down->revision = meta->step_down_revision;
    return step_down->seen_ms != 0 && silent_ms >= lease_ms &&
           clock_now_ms() - step_down->seen_ms >= CLIENT_DELAY * interval_ms;
}
