/*
 * Installs the worker hook: Python files that each worker's interpreter finds through PYTHONPATH.
 */
#pragma once

#include "run/config/command.h"

/*
 * Writes them into a new folder in `scratch`. Nothing depends on the hook, so `folder` is left
 * empty if that fails, or if the hook would change what `command` does.
 */
void hook_install(const struct command *command, const char *scratch, char folder[PATH_MAX]);

/* Writes those that `folder` lacks, such as after a cleaning of /tmp. */
bool hook_write(const char *folder);
