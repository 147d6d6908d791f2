/*
 * The requests of `storectl backup` and `restore`. They concern the core as a whole, so they are
 * served outside it. The core gets a ping in their place, and the answer waits for the ping's
 * reply. It thus leaves only once what it shows is durable, and from a store that still leads.
 */
#pragma once

#include "server/net/server.h"

static inline bool backup_handles(const struct connection *connection, const Wire__Request *request)
{
    bool is_transfer = request->op_case == WIRE__REQUEST__OP_BACKUP ||
                       request->op_case == WIRE__REQUEST__OP_RESTORE;
    return is_transfer && connection->peer.session != NULL &&
           !core_bars(&connection->peer, request);
}

void backup_transfer_receive(struct connection *connection, const Wire__Request *request);

/*
 * Returns what to send in place of the core's reply, or NULL for nothing yet. It is valid until the
 * next request.
 */
struct blob *backup_transfer_reply(struct backup_transfer *transfer,
                                   const struct core_reply *reply);

/* Accepts NULL. */
void backup_transfer_free(struct backup_transfer *transfer);
