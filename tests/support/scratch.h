#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "base/parse.h"

/* Makes an empty folder for temporary files. The caller frees its path. NULL on failure. */
static inline char *scratch_folder_new(void)
{
    const char *parent = parse_env("TMPDIR");
    char *path = strdup(PHRASE("%s/muster-test-XXXXXX", parent != NULL ? parent : P_tmpdir));
    if (path != NULL && mkdtemp(path) == NULL) {
        free(path);
        return NULL;
    }
    return path;
}
