/* Messages as JSON, the same from storectl and over HTTP. */
#pragma once

#include <jansson.h>

#include "proto/message.h"

/* A message under its own field names, with rank lists as "3,6-9". NULL without memory. */
json_t *json_of_message(const ProtobufCMessage *message);

/* A string. Bytes that are not UTF-8 are written with escapes such as \xff. */
json_t *json_of_bytes(const void *data, size_t size);
