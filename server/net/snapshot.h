/*
 * A backup in the making. A forked child has the state of that moment, shares its pages with the
 * store, and encodes it only as fast as the pieces are taken.
 */
#pragma once

#include "server/net/server.h"

struct snapshot;

/* Takes over the encoded reply to a Backup request, which is NULL without memory. */
typedef void snapshot_handler(void *owner, struct blob *reply);

/* NULL with errno set. */
struct snapshot *snapshot_new(struct server *server, snapshot_handler *handler, void *owner);

/* Has the handler called later with the next piece. False if that does not start at `offset`. */
bool snapshot_fetch(struct snapshot *snapshot, uint64_t offset);

/* Accepts NULL. */
void snapshot_free(struct snapshot *snapshot);
