/* Helpers for paths that users type, for reading small files, and for writing in full. */
#pragma once

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/parse.h"

struct typed_path {
    char chars[PATH_MAX + 1]; /* The extra byte keeps an overlong path too long to open. */
};

/* Strips surrounding white space, such as the CR that a file of variables may leave. */
static inline struct typed_path file_path_trimmed(const char *typed)
{
    struct typed_path path;
    struct span span = span_trimmed(typed, strlen(typed));
    snprintf(path.chars, sizeof path.chars, "%.*s", (int)span.length, span.chars);
    return path;
}

/* Only a regular file can be read twice: opening a pipe again could block for ever. */
static inline bool file_is_regular(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode);
}

/* Reads up to `capacity` bytes from the start. Returns 0, or an errno value. */
static inline int file_read(const char *path, void *bytes, size_t capacity, size_t *size)
{
    FILE *file = fopen(path, "re");
    *size = file != NULL ? fread(bytes, 1, capacity, file) : 0;
    int error = file == NULL || ferror(file) != 0 ? errno : 0;
    if (file != NULL) {
        fclose(file);
    }
    return error;
}

/* The start of a small file, such as those of /proc. Empty if it cannot be read. */
static inline struct phrase file_phrase(const char *path)
{
    struct phrase phrase = {0};
    file_read(path, phrase.chars, sizeof phrase.chars - 1, &(size_t){0});
    return phrase;
}

/*
 * Writes everything, and blocks even if another process has made `fd` non-blocking. Sets errno if
 * it fails.
 */
static inline bool file_write_all(int fd, const char *chars, size_t length)
{
    while (length > 0) {
        ssize_t written = write(fd, chars, length);
        if (written >= 0) {
            chars += written;
            length -= (size_t)written;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            return false;
        }
    }
    return true;
}
