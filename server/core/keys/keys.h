/* The requests on keys and queues. Each is checked whole before anything changes. */
#pragma once

#include "server/core/call.h"

void keys_set(struct call *call, const Wire__Request *request);
void keys_get(struct call *call, const Wire__Request *request);
void keys_wait(struct call *call, const Wire__Request *request);
void keys_check(struct call *call, const Wire__Request *request);
void keys_add(struct call *call, const Wire__Request *request);
void keys_compare_set(struct call *call, const Wire__Request *request);
void keys_append(struct call *call, const Wire__Request *request);
void keys_remove(struct call *call, const Wire__Request *request);
void keys_list(struct call *call, const Wire__Request *request);
void keys_watch(struct call *call, const Wire__Request *request);
void keys_meet(struct call *call, const Wire__Request *request);
void keys_push(struct call *call, const Wire__Request *request);
void keys_pop(struct call *call, const Wire__Request *request);
void keys_queue_length(struct call *call, const Wire__Request *request);

struct keyspace;

/* Removes every value and queued item. Waits stay, and watches see their keys go. */
void keys_erase_all(struct keyspace *space);
