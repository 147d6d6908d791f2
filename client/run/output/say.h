/* What the launcher itself has to say. */
#pragma once

#include "base/macros.h"

/* One line, on standard error. */
void say(const char *format, ...) PRINTF_LIKE(1, 2);

/* Shows a worker's lines, indented and escaped, under what was just said. */
void say_quoting(const void *lines, size_t size);
