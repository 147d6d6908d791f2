/* Helpers for file paths. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "base/macros.h"

/* The path of the file `name` in muster-run's own folder, if it exists. */
bool path_of_sibling(const char *name, char path[PATH_MAX]);

/* Formats a path. Returns false, with errno set, if it does not fit. */
bool path_format(char path[PATH_MAX], const char *format, ...) PRINTF_LIKE(2, 3);

/* Removes the folder with all that it can of its contents. Follows no link, and enters no mount. */
void path_remove_tree(const char *folder);

/* Creates the folder and those above it, like `mkdir -p`. It may block, and sets errno if it fails.
 */
bool path_create_folders(const char *folder);

/* The same for the folder that holds `file`. */
bool path_create_folder_of(const char *file);

/* Searches PATH as a shell does. Returns 0 or an errno value. */
int path_find_executable(const char *name, char path[PATH_MAX]);
