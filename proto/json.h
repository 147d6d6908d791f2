/* Converts messages to JSON, so that storectl and the HTTP port give the same. */
#pragma once

#include <jansson.h>

#include "base/text.h"
#include "proto/message.h"

/*
 * Converts a message, with its own field names and with rank lists as "3,6-9". Returns NULL without
 * memory.
 */
json_t *json_of_message(const ProtobufCMessage *message);

/* Makes a JSON string. Bytes that are not UTF-8 are written with escapes such as \xff. */
json_t *json_of_bytes(const void *data, size_t size);

/* Formats the time that was `age_ms` ago by this machine's clock. The core knows only ages. */
struct phrase phrase_time(uint64_t age_ms, bool utc);

/* As json_of_message(), but each event also has its "time". */
json_t *json_of_event(const Wire__Event *event);
json_t *json_of_history(const Wire__History *history);
