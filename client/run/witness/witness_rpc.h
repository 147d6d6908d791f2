/* Carries queries to witnesses and their answers back, each on a short connection. */
#pragma once

#include <event2/event.h>

#include "run/witness/fencing.h"

struct witness_rpc;

/* `answered` is made active after each answer. Returns NULL without memory. */
struct witness_rpc *witness_rpc_new(struct event_base *base, struct fencing *fencing,
                                    struct event *answered);

/* Accepts NULL. */
void witness_rpc_free(struct witness_rpc *rpc);

/* Answers others' queries from now on. Returns the port, or 0 with errno set. */
uint16_t witness_rpc_listen(struct witness_rpc *rpc, bool loopback_only);

/* Asks each witness on whose promise this node's deadline depends. */
void witness_rpc_ask(struct witness_rpc *rpc);
