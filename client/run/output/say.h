/* Prints the launcher's own messages. */
#pragma once

#include "base/macros.h"

/* Prints one line on standard error. */
void say(const char *format, ...) PRINTF_LIKE(1, 2);

/* Shows a worker's lines, indented and escaped, under what was just said. */
void say_quoting(const void *lines, size_t size);
