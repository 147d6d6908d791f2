/* Measures and reserves disk space with statvfs() and fallocate(). */
#include "server/journal/disk_space.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum {
    BALLAST_BYTES = 512 * 1024,
    BALLAST_STEP = 32 * 1024,
};

void disk_space_init(struct disk_space *space, const struct folder *folder)
{
    *space = (struct disk_space){.folder = folder, .database_fd = -1};
}

void disk_space_close(struct disk_space *space)
{
    if (space->database_fd >= 0) {
        close(space->database_fd);
    }
    disk_space_init(space, space->folder);
}

static uint64_t bytes_taken(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 ? (uint64_t)file.st_blocks * S_BLKSIZE : 0;
}

uint64_t disk_space_capacity(const struct disk_space *space)
{
    const struct folder *folder = space->folder;
    struct statvfs disk;
    if (statvfs(folder->path, &disk) != 0 || disk.f_blocks == 0) {
        return 0;
    }
    return bytes_taken(folder->database) + bytes_taken(folder->log) +
           (uint64_t)disk.f_bavail * disk.f_frsize;
}

/* Fails only for lack of space. A file system without fallocate() counts as a success. */
static bool extend(int fd, uint64_t from, uint64_t to)
{
    return to <= from || fallocate(fd, FALLOC_FL_KEEP_SIZE, (off_t)from, (off_t)(to - from)) == 0 ||
           (errno != ENOSPC && errno != EDQUOT);
}

bool disk_space_reserve(struct disk_space *space, uint64_t bytes)
{
    if (bytes == space->reserved_bytes) {
        return true;
    }
    if (space->database_fd < 0) {
        space->database_fd = open(space->folder->database, O_WRONLY | O_CLOEXEC);
    }
    struct stat file;
    if (fstat(space->database_fd, &file) != 0) {
        return true;
    }
    if (extend(space->database_fd, (uint64_t)file.st_size, bytes)) {
        space->reserved_bytes = bytes;
        return true;
    }
    /* Gives back a partial reservation, which would take the last of the disk. */
    int error = errno;
    if (ftruncate(space->database_fd, file.st_size) == 0) {
        extend(space->database_fd, (uint64_t)file.st_size, space->reserved_bytes);
    }
    errno = error;
    return false;
}

void disk_space_grow_ballast(const struct disk_space *space)
{
    uint64_t size = file_size(space->folder->ballast);
    if (size >= BALLAST_BYTES) {
        return;
    }
    int fd = open(space->folder->ballast, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0) {
        return;
    }
    while (size < BALLAST_BYTES && posix_fallocate(fd, (off_t)size, BALLAST_STEP) == 0) {
        size += BALLAST_STEP;
    }
    close(fd);
}

void disk_space_drop_ballast(const struct disk_space *space)
{
    unlink(space->folder->ballast);
}
