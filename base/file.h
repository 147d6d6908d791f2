#pragma once

#include <stdbool.h>
#include <sys/stat.h>

/* Only such a file can be read twice: opening a pipe again could block for ever. */
static inline bool file_is_regular(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode);
}
