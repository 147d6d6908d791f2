/*
 * At MASTER_ADDR: the generation's launchers, which have greeted this gateway, and which it asks
 * about the connections from their hosts. ident_responder.h is the other side.
 */
#pragma once

#include "run/gateway/state.h"

struct ident_query;

/* NULL without memory. */
struct ident_requester *ident_requester_new(struct gateway *gateway);

/* Every query must have been freed. Accepts NULL. */
void ident_requester_free(struct ident_requester *requester);

/* Takes ownership of `fd`, a connection that starts like a greeting. */
void ident_requester_accept(struct ident_requester *requester, int fd);

/* Whether every launcher of the generation has greeted. */
bool ident_requester_has_all_peers(const struct ident_requester *requester);

/* Whether another launcher may have workers: it is connected, and not all of them are `lost`. */
bool ident_requester_has_active_peer(const struct ident_requester *requester,
                                     const struct ranks *lost);

/* Whether a launcher is seen at `ip` through NAT. It cannot recognise its connections then. */
bool ident_requester_is_behind_nat(const struct ident_requester *requester, struct ip ip);

/* Gets the answer that settles the matter, or NULL if none came in time. The query is then freed.
 */
typedef void ident_handler(void *owner, const Wire__CallerInfo *info);

/*
 * Asks the launchers at the other end of `fd` whose connection that is or, unless `pid` is 0, whose
 * worker that process is. NULL if no launcher is there, or without memory.
 */
struct ident_query *ident_requester_ask(struct ident_requester *requester, int fd, uint32_t pid,
                                        ident_handler *handler, void *owner);

/* The handler will not run. Accepts NULL. */
void ident_query_free(struct ident_query *query);
