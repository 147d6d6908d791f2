/*
 * At MASTER_ADDR: the generation's launchers, which have greeted this gateway, and which it asks
 * about the connections from their hosts. vouching.h is the other side.
 */
#pragma once

#include "run/gateway/state.h"

struct caller_query;

/* NULL without memory. */
struct vouchers *vouchers_new(struct gateway *gateway);

/* Every query must have been freed. Accepts NULL. */
void vouchers_free(struct vouchers *vouchers);

/* Takes ownership of `fd`, a connection that starts like a greeting. */
void vouchers_accept(struct vouchers *vouchers, int fd);

/* Whether every launcher of the generation has greeted. */
bool vouchers_are_complete(const struct vouchers *vouchers);

/* Whether another launcher may have workers: it is connected, and not all of them are `lost`. */
bool vouchers_are_at_work(const struct vouchers *vouchers, const struct ranks *lost);

/* Whether a launcher is seen at `ip` through NAT. It cannot recognise its connections then. */
bool vouchers_are_behind_nat(const struct vouchers *vouchers, struct ip ip);

/* Gets the answer that settles the matter, or NULL if none came in time. The query is then freed.
 */
typedef void caller_handler(void *owner, const Wire__CallerInfo *info);

/*
 * Asks the launchers at the other end of `fd` whose connection that is or, unless `pid` is 0, whose
 * worker that process is. NULL if no launcher is there, or without memory.
 */
struct caller_query *vouchers_ask(struct vouchers *vouchers, int fd, uint32_t pid,
                                  caller_handler *handler, void *owner);

/* The handler will not run. Accepts NULL. */
void caller_query_free(struct caller_query *query);
