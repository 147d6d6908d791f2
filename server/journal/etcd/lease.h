/* An etcd lease, renewed by a thread of its own so that no long commit or load can cost it. */
#pragma once

#include <pthread.h>

#include "server/journal/etcd/client.h"

/* Start one with `= {0}`. */
struct lease {
    uint64_t id; /* 0 while none is held. */

    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t released; /* Signalled once `client.stop` is set. */
    struct etcd_client client;
    struct text why;
};

/* Gets a new lease, after releasing any earlier one. */
enum journal_result lease_take(struct lease *lease, struct etcd_client *client);

/* Revokes the lease, and with it its keys, if etcd can be reached. Leaves `why` alone. */
void lease_release(struct lease *lease, struct etcd_client *client);

/* Whether the holder of this lease has missed a renewal. False if in doubt. Leaves `why` alone. */
bool lease_is_overdue(struct etcd_client *client, uint64_t id);
