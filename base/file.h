#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/parse.h"

struct typed_path {
    char chars[PATH_MAX + 1]; /* One that is too long stays so. */
};

/* Without surrounding white space, such as the CR that a file of variables may leave. */
static inline struct typed_path file_path_trimmed(const char *typed)
{
    struct typed_path path;
    struct span span = span_trimmed(typed, strlen(typed));
    snprintf(path.chars, sizeof path.chars, "%.*s", (int)span.length, span.chars);
    return path;
}

/* Only such a file can be read twice: opening a pipe again could block for ever. */
static inline bool file_is_regular(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode);
}
