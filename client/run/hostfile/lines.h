/* Reads a small text file line by line, as any editor saves it. */
#pragma once

#include "base/text.h"

/* `line` is trimmed, neither blank nor a # comment, and the reader's to cut up. */
typedef bool line_reader(void *context, char *line, struct text *why);

/* Stops at the first line that `read` refuses. `why` then names the file and the line. */
bool lines_read(const char *path, line_reader *read, void *context, struct text *why);
