/*
 * A stand-in for a stalled file server, for LD_PRELOAD. In muster-run and its forks, a call on a
 * path that holds STANDIN_PATHS makes the file `stalled`, and waits until there is `resume`. Both
 * are in the current folder.
 */
#undef _FORTIFY_SOURCE /* It would define open() too. */

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REPLACES __attribute__((visibility("default")))

static void stall(const char *path)
{
    const char *part = getenv("STANDIN_PATHS");
    if (part == NULL || strstr(path, part) == NULL ||
        strcmp(program_invocation_short_name, "muster-run") != 0) {
        return;
    }
    mknod("stalled", S_IFREG | S_IRUSR, 0);
    while (access("resume", F_OK) != 0) {
        usleep(10000);
    }
}

REPLACES int mkdir(const char *path, mode_t mode)
{
    stall(path);
    return mkdirat(AT_FDCWD, path, mode);
}

REPLACES int open(const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = (flags & O_CREAT) != 0 ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    stall(path);
    return openat(AT_FDCWD, path, flags, mode);
}

REPLACES int execv(const char *path, char *const arguments[])
{
    stall(path);
    return execve(path, arguments, environ);
}
