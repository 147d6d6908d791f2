/*
 * A series' checksum tells that it is damaged, but not where. So each write ends with a change that
 * does nothing, the deletion of a key that no record has. Its value holds two checksums of 32 bits
 * for each change of the write: one of all that comes before the change's value, and one of that.
 */
#pragma once

#include "server/core/batch.h"

/* Fills an empty `checksummed` with the changes and their checksums. */
void checksums_add(const struct batch *changes, struct batch *checksummed);

/*
 * Marks the damaged values in `changes` from `start` on. False unless there are some, and all else
 * is proved sound, or without memory, which leaves `changes` incomplete.
 */
bool checksums_mark_damage(struct batch *changes, size_t start);
