/*
 * Every rank that uses NCCL checks one key each second, for as long as it trains, to hear of
 * another's failure. One watch answers all of a node's checks, so a healthy job costs the store
 * nothing.
 */
#pragma once

#include "link/link.h"
#include "proto/tcpstore.h"

/* Start one with its link and generation. */
struct torch_alarm {
    struct link *link;
    uint64_t generation;
    struct link_call *watch;
    bool known, raised;
};

/* Must see every request before it is sent. If true, `reply` is its answer already. */
bool torch_alarm_intercept(struct torch_alarm *alarm, const struct tcpstore_request *request,
                           Wire__Reply *reply);

void torch_alarm_stop(struct torch_alarm *alarm);
