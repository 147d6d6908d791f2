/* JSON output. */
#pragma once

#include "proto/json.h"
#include "storectl/invocation.h"

/* Takes over `value`, which may be NULL for lack of memory. */
enum exit_status json_print(json_t *value);
