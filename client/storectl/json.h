/* JSON output. */
#pragma once

#include <jansson.h>

#include "storectl/invocation.h"

/* A message under its own field names, with rank lists as "3,6-9". NULL without memory. */
json_t *json_of_message(const ProtobufCMessage *message);

/* A string. Bytes that are not UTF-8 are written with escapes such as \xff. */
json_t *json_of_bytes(const void *data, size_t size);

/* Takes over `value`, which may be NULL for lack of memory. */
enum exit_status json_print(json_t *value);
