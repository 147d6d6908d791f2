/* Reads etcd's quota from its metrics. */
#include "server/journal/etcd/quota.h"

#include "base/clock.h"

#define DEFAULT_QUOTA (UINT64_C(2) << 30)
#define LARGEST_QUOTA (UINT64_C(1) << 50)

enum {
    INTERVAL_MS = 10000
};

uint64_t quota_capacity(struct quota *quota, struct etcd_client *client)
{
    if (clock_now_ms() >= quota->due_ms) {
        /* Before 3.6, only the metrics tell. A negative quota is none. */
        double bytes = 0;
        if (etcd_read_metric(client, "etcd_server_quota_backend_bytes", &bytes)) {
            quota->bytes = bytes >= 0 && bytes < LARGEST_QUOTA ? (uint64_t)bytes : LARGEST_QUOTA;
        }
        quota->due_ms = clock_now_ms() + INTERVAL_MS;
    }
    /* The log grows to 2.5 times the state before the next snapshot adds another copy. */
    return (quota->bytes != 0 ? quota->bytes : DEFAULT_QUOTA) / 4;
}
