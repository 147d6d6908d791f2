/* Messages as JSON, the same from storectl and over HTTP. */
#pragma once

#include <jansson.h>

#include "base/text.h"
#include "proto/message.h"

/* A message under its own field names, with rank lists as "3,6-9". NULL without memory. */
json_t *json_of_message(const ProtobufCMessage *message);

/* A string. Bytes that are not UTF-8 are written with escapes such as \xff. */
json_t *json_of_bytes(const void *data, size_t size);

/* The core knows only ages, so the time is that of this machine's clock. */
struct phrase phrase_time(uint64_t age_ms, bool utc);

/* As json_of_message(), but each event also has its "time". */
json_t *json_of_event(const Wire__Event *event);
json_t *json_of_history(const Wire__History *history);
