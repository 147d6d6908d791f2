/*
 * Locates damage in the log. A series' checksum shows that it is damaged, but not where. So each
 * write ends with a change that does nothing: it deletes a key that no record has. That change's
 * value holds two 32-bit checksums for each change of the write, one of its value and one of all
 * that precedes the value.
 */
#pragma once

#include "server/core/batch.h"

/* Fills an empty `checksummed` with the changes and their checksums. */
void checksums_add(const struct batch *changes, struct batch *checksummed);

/*
 * Marks the damaged values in `changes` from `start` on. Returns true only if it found some and all
 * else is sound. Without memory it returns false and leaves `changes` incomplete.
 */
bool checksums_mark_damage(struct batch *changes, size_t start);
