/* Carries queries to witnesses and their testimonies back, each on a short connection. */
#pragma once

#include <event2/event.h>

#include "run/witness/permits.h"

struct queries;

/* `answered` is made active after each testimony. NULL without memory. */
struct queries *queries_new(struct event_base *base, struct permits *permits,
                            struct event *answered);

/* Accepts NULL. */
void queries_free(struct queries *queries);

/* Answers others' queries from now on. Returns the port, or 0 with errno set. */
uint16_t queries_listen(struct queries *queries, bool loopback_only);

/* Asks each witness on whom this node's permit depends. */
void queries_ask(struct queries *queries);
