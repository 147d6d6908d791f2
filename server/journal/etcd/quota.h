/* Works out how much of the jobs' state fits into etcd. */
#pragma once

#include "server/journal/etcd/client.h"

/* Start one with `= {0}`. */
struct quota {
    uint64_t bytes; /* 0 until etcd has told. */
    uint64_t due_ms;
};

/* Asks etcd now and then, since it may be restarted with another quota. */
uint64_t quota_capacity(struct quota *quota, struct etcd_client *client);
