/* A URL's query as a message: ?job=llama&map=1 sets the fields of those names. */
#pragma once

#include "base/text.h"
#include "proto/message.h"

/* `query` may be NULL. Strings are kept in `arena`. */
bool query_read(const char *query, ProtobufCMessage *message, struct arena *arena,
                struct text *why);
