/* Grants, renews and revokes an etcd lease. */
#include "server/journal/etcd/lease.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"

enum {
    RENEWALS_PER_LEASE = 5,
    RETRY_MS = 50
};

static json_t *name_of(uint64_t id)
{
    return json_pack("{s:I}", "ID", (json_int_t)id);
}

/* Returns false if the lease is released first. */
static bool await_renewal(struct lease *lease, uint64_t due_ms)
{
    pthread_mutex_lock(&lease->lock);
    while (!atomic_load(&lease->client.stop) &&
           condition_wait_until(&lease->released, &lease->lock, due_ms)) {
    }
    pthread_mutex_unlock(&lease->lock);
    return !atomic_load(&lease->client.stop);
}

/* Renews the lease. It need not notice an expiry, since every write is fenced by the term. */
static void *keep_alive(void *argument)
{
    struct lease *lease = argument;
    uint32_t interval_ms = lease->client.cluster->config.lease_ms / RENEWALS_PER_LEASE;
    uint64_t due_ms = clock_now_ms();
    while (await_renewal(lease, due_ms)) {
        uint64_t began_ms = clock_now_ms();
        struct etcd_call call = {.path = "lease/keepalive", .request = name_of(lease->id)};
        bool renewed = etcd_call(&lease->client, call, NULL) == JOURNAL_OK;
        if (!renewed) {
            log_line(LOG_DEBUG, "cannot renew the lease: %s", lease->why.chars);
        }
        due_ms = renewed ? began_ms + interval_ms : clock_now_ms() + RETRY_MS;
    }
    return NULL;
}

enum journal_result lease_take(struct lease *lease, struct etcd_client *client)
{
    lease_release(lease, client);
    json_t *request = json_pack("{s:i}", "TTL", (int)(client->cluster->config.lease_ms / 1000));
    json_t *reply = NULL;
    enum journal_result result =
        etcd_call(client, (struct etcd_call){.path = "lease/grant", .request = request}, &reply);
    lease->id = number_at(reply, "ID");
    json_decref(reply);
    if (lease->id == 0) {
        return result != JOURNAL_OK ? result
                                    : etcd_fail(client, JOURNAL_UNSURE, "etcd gave no lease");
    }
    etcd_client_open(&lease->client, client->cluster, &lease->why);
    lease->client.member = client->member;
    pthread_mutex_init(&lease->lock, NULL);
    condition_init(&lease->released);
    int error = thread_start(&lease->thread, "etcd-lease", keep_alive, lease);
    if (error != 0) {
        lease->id = 0;
        pthread_cond_destroy(&lease->released);
        pthread_mutex_destroy(&lease->lock);
        return etcd_fail(client, JOURNAL_UNSURE, "cannot start a thread: %s", strerror(error));
    }
    return JOURNAL_OK;
}

void lease_release(struct lease *lease, struct etcd_client *client)
{
    if (lease->id == 0) {
        return;
    }
    pthread_mutex_lock(&lease->lock);
    atomic_store(&lease->client.stop, true);
    pthread_cond_signal(&lease->released);
    pthread_mutex_unlock(&lease->lock);

    struct text why = *client->why;
    struct etcd_call call = {.path = "lease/revoke", .request = name_of(lease->id), .once = true};
    etcd_call(client, call, NULL);
    *client->why = why;

    pthread_join(lease->thread, NULL);
    pthread_cond_destroy(&lease->released);
    pthread_mutex_destroy(&lease->lock);
    etcd_client_close(&lease->client);
    lease->id = 0;
}

bool lease_is_overdue(struct etcd_client *client, uint64_t id)
{
    struct text why = *client->why;
    struct etcd_call call = {.path = "lease/timetolive", .request = name_of(id), .once = true};
    json_t *reply = NULL;
    bool answered = etcd_call(client, call, &reply) == JOURNAL_OK;
    *client->why = why;
    /* etcd rounds what is left down to seconds, and has -1 for a lease that has ended. */
    int64_t most_left = (int64_t)number_at(reply, "TTL") + 1;
    int64_t granted = (int64_t)number_at(reply, "grantedTTL");
    json_decref(reply);
    return answered && (most_left <= 0 || most_left < granted - granted / RENEWALS_PER_LEASE);
}
