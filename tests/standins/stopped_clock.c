/*
 * A stand-in for the monotonic clock, for LD_PRELOAD. It shows a millisecond for each byte of the
 * file that STANDIN_CLOCK names, so it stands still until a test makes that file longer.
 */
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define REPLACES __attribute__((visibility("default")))

enum {
    START_SECONDS = 1000
};

REPLACES int clock_gettime(clockid_t clock, struct timespec *now)
{
    const char *path = getenv("STANDIN_CLOCK");
    struct stat file;
    if ((clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE) || path == NULL ||
        stat(path, &file) != 0) {
        return (int)syscall(SYS_clock_gettime, clock, now);
    }
    *now = (struct timespec){START_SECONDS + file.st_size / 1000, file.st_size % 1000 * 1000000};
    return 0;
}
