/*
 * A backup, as `storectl backup` stores it: "MUSTERBK", the format in 32 bits, the records as a
 * batch, and 64 bits of checksum over all of that. Numbers are big-endian.
 */
#pragma once

#include "base/text.h"
#include "server/core/batch.h"

/* Fills an empty `archive`. False without memory. */
bool archive_pack(const struct batch *records, struct batch *archive);

/* Fills `records`, which the caller frees in any case. */
bool archive_unpack(const struct batch *archive, struct batch *records, struct text *why);
