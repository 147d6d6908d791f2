/*
 * Every rank that uses NCCL checks one key each second, for as long as it trains, to hear of
 * another's failure. One watch answers all of a node's checks, so a healthy job costs the store
 * nothing.
 */
#pragma once

#include "link/link.h"
#include "proto/tcpstore.h"

/* Start one with its link and generation. */
struct dump_key {
    struct link *link;
    uint64_t generation;
    struct link_call *watch;
    bool known, raised;
};

/* Must see every request before it is sent. If true, `reply` is its answer already. */
bool dump_key_intercept(struct dump_key *dump_key, const struct tcpstore_request *request,
                        Wire__Reply *reply);

void dump_key_stop(struct dump_key *dump_key);
