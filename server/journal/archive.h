/*
 * A backup, as `storectl backup` stores it: "MUSTERBK", the format in 32 bits, the records as a
 * batch, and 64 bits of checksum over all of that. Numbers are big-endian.
 */
#pragma once

#include "base/hash.h"
#include "base/text.h"
#include "server/core/batch.h"

/* A backup being written. Its reader may take bytes out of `unread` at any time. */
struct archive_writer {
    struct batch unread;
    struct hasher checksum;
};

void archive_begin(struct archive_writer *writer);

/* Adds encoded records, in any order, or any part of them. */
void archive_add(struct archive_writer *writer, const void *bytes, size_t size);
void archive_end(struct archive_writer *writer);

/* Writes a whole backup into the empty `archive`. Returns false without memory. */
bool archive_pack(const struct batch *records, struct batch *archive);

/* Fills `records`, which the caller frees in any case. */
bool archive_unpack(const struct batch *archive, struct batch *records, struct text *why);
