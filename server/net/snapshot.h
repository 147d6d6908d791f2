/*
 * Takes a backup while the store serves on. A forked child has the state of that moment, shares its
 * pages with the store, and encodes it only as fast as the pieces are fetched.
 */
#pragma once

#include "server/net/server.h"

struct snapshot;

/* Takes over the encoded reply to a Backup request, which is NULL without memory. */
typedef void snapshot_handler(void *owner, struct blob *reply);

/* Forks the child. Returns NULL with errno set on failure. */
struct snapshot *snapshot_new(struct server *server, snapshot_handler *handler, void *owner);

/*
 * Asks for the next piece, which the handler gets later. Returns false if that does not start at
 * `offset`.
 */
bool snapshot_fetch(struct snapshot *snapshot, uint64_t offset);

/* Accepts NULL. */
void snapshot_free(struct snapshot *snapshot);
