/*
 * Fetches a key once for the whole node. In PyTorch's start-up every rank waits for and reads the
 * same keys, and under the store's read lease those are answered here.
 */
#pragma once

#include <event2/event_struct.h>

#include "base/list.h"
#include "base/table.h"
#include "proto/tcpstore.h"

struct gateway;
struct forwarded_request;

struct shared_reads {
    struct table by_key;
    struct list idle_keys; /* Those that nobody is fetching, oldest first. */
    size_t bytes;
    struct event clear; /* Frees the idle keys once the workers have stopped reading. */
};

void shared_reads_init(struct gateway *gateway);
void shared_reads_free(struct gateway *gateway); /* Free the gateway's clients first. */

/*
 * Replaces forwarded_send() for all of PyTorch's requests. A read may instead be answered at once,
 * or follow another that is at the store, in which case it has no call.
 */
bool shared_reads_send(struct forwarded_request *forwarded, Wire__Request *request,
                       const struct tcpstore_request *origin);

/* Call these with each forwarded request's reply, if it has one, and then when it is freed. */
void shared_reads_note_reply(const struct forwarded_request *forwarded, const Wire__Reply *reply);
void shared_reads_note_end(struct forwarded_request *forwarded);
