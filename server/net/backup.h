/*
 * The requests of `storectl backup` and `restore`. They concern the core as a whole, so they stop
 * short of it. A ping goes in their place, and the answer leaves no sooner than the ping's would:
 * once what it shows is durable, and from a store that still leads.
 */
#pragma once

#include "server/net/server.h"

static inline bool backup_handles(const struct connection *connection, const Wire__Request *request)
{
    return connection->peer.session != NULL && (request->op_case == WIRE__REQUEST__OP_BACKUP ||
                                                request->op_case == WIRE__REQUEST__OP_RESTORE);
}

void backup_transfer_receive(struct connection *connection, const Wire__Request *request);

/* What to send in place of the core's reply. It lasts until the next request. NULL: nothing yet. */
struct blob *backup_transfer_reply(struct backup_transfer *transfer,
                                   const struct core_reply *reply);

/* Accepts NULL. */
void backup_transfer_free(struct backup_transfer *transfer);
