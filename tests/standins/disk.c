/*
 * A stand-in for a troubled disk, for LD_PRELOAD. It goes by the files in the folder that
 * STANDIN_DISK names: while there is `stall`, a sync waits, and makes `stalled` to say so. If there
 * is `fail`, one sync fails and removes it.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REPLACES __attribute__((visibility("default")))

static int sync_with(long call, int fd)
{
    const char *path = getenv("STANDIN_DISK");
    int folder = path == NULL ? -1 : open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    while (faccessat(folder, "stall", F_OK, 0) == 0) {
        mknodat(folder, "stalled", S_IFREG | S_IRUSR, 0);
        usleep(1000);
    }
    int result = unlinkat(folder, "fail", 0) == 0 ? -1 : (int)syscall(call, fd);
    close(folder);
    errno = result != 0 ? EIO : errno;
    return result;
}

REPLACES int fsync(int fd)
{
    return sync_with(SYS_fsync, fd);
}

REPLACES int fdatasync(int fd)
{
    return sync_with(SYS_fdatasync, fd);
}
