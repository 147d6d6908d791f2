/* The worker hook: Python files that each worker's interpreter finds through PYTHONPATH. */
#pragma once

#include <limits.h>

/* Writes them into a new folder in `scratch`. Nothing depends on it: on failure `folder` is empty.
 */
void hook_install(const char *scratch, char folder[PATH_MAX]);
