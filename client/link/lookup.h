/* A name lookup off the event loop. getaddrinfo() can block for minutes and cannot be cancelled. */
#pragma once

#include <event2/event.h>

#include "proto/address.h"

struct name_lookup;

/* `endpoints` is NULL on failure, and `why` then says why. The lookup is freed afterwards. */
typedef void lookup_handler(void *owner, const struct endpoints *endpoints, const char *why);

/* Starts a lookup, or returns NULL if it cannot. */
struct name_lookup *lookup_start(struct event_base *base, const struct address *address,
                                 lookup_handler *handler, void *owner);

/* Returns at once; the handler will not run. Accepts NULL. */
void lookup_abandon(struct name_lookup *lookup);
