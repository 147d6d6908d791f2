/* Prints JSON on standard output, indented or on one line. */
#pragma once

#include "proto/json.h"
#include "storectl/cli.h"

/* Both take over `value`, which may be NULL for lack of memory. */
enum exit_status json_print(json_t *value);
enum exit_status json_print_line(json_t *value);
