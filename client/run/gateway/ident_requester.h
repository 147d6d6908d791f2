/*
 * Asks the other launchers who owns a connection from their host, much as ident (RFC 1413) does. It
 * runs in the gateway at MASTER_ADDR, which each of them greets first. ident_responder.h is the
 * other side.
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

/* Returns whether a launcher is seen at `ip` through NAT. It cannot identify connections then. */
bool ident_requester_is_behind_nat(const struct ident_requester *requester, struct ip ip);

/* Gets the deciding answer, or NULL if none came in time. The query has been freed by then. */
typedef void ident_handler(void *owner, const Wire__CallerInfo *info);

/*
 * Asks the launchers at the other end of `fd` whose connection that is or, unless `pid` is 0, whose
 * worker that process is. NULL if no launcher is there, or without memory.
 */
struct ident_query *ident_requester_ask(struct ident_requester *requester, int fd, uint32_t pid,
                                        ident_handler *handler, void *owner);

/* The handler will not run. Accepts NULL. */
void ident_query_free(struct ident_query *query);
