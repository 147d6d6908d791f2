/* Reads and checksums a record's row in journal.db. */
#pragma once

#include <sqlite3.h>

#include "base/hash.h"
#include "server/core/batch.h"

/* Rows have a checksum of ours, since SQLite's cover only its log. */
static inline sqlite3_int64 row_checksum(struct slice key, struct slice value)
{
    struct hash_key chain = {0};
    chain.words[0] = hash_bytes(&chain, key.data, key.size);
    return (sqlite3_int64)(hash_bytes(&chain, value.data, value.size) >> 1);
}

static inline struct slice row_bytes(sqlite3_stmt *statement, int column)
{
    const uint8_t *data = sqlite3_column_blob(statement, column);
    return (struct slice){data != NULL ? data : (const uint8_t *)"",
                          (size_t)sqlite3_column_bytes(statement, column)};
}
