#include "server/journal/room.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum {
    BALLAST_BYTES = 512 * 1024,
    BALLAST_STEP = 32 * 1024,
};

void room_init(struct room *room, const struct folder *folder)
{
    *room = (struct room){.folder = folder, .database_fd = -1};
}

void room_close(struct room *room)
{
    if (room->database_fd >= 0) {
        close(room->database_fd);
    }
    room_init(room, room->folder);
}

static uint64_t bytes_taken(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 ? (uint64_t)file.st_blocks * S_BLKSIZE : 0;
}

uint64_t room_capacity(const struct room *room)
{
    const struct folder *folder = room->folder;
    struct statvfs disk;
    if (statvfs(folder->path, &disk) != 0 || disk.f_blocks == 0) {
        return 0;
    }
    return bytes_taken(folder->database) + bytes_taken(folder->log) +
           (uint64_t)disk.f_bavail * disk.f_frsize;
}

/* Not every file system can reserve, which is no failure. */
static bool extend(int fd, uint64_t from, uint64_t to)
{
    return to <= from || fallocate(fd, FALLOC_FL_KEEP_SIZE, (off_t)from, (off_t)(to - from)) == 0 ||
           (errno != ENOSPC && errno != EDQUOT);
}

bool room_reserve(struct room *room, uint64_t bytes)
{
    if (bytes == room->reserved_bytes) {
        return true;
    }
    if (room->database_fd < 0) {
        room->database_fd = open(room->folder->database, O_WRONLY | O_CLOEXEC);
    }
    struct stat file;
    if (fstat(room->database_fd, &file) != 0) {
        return true;
    }
    if (extend(room->database_fd, (uint64_t)file.st_size, bytes)) {
        room->reserved_bytes = bytes;
        return true;
    }
    /* It may have got a part, which would be the last of the disk. */
    int error = errno;
    if (ftruncate(room->database_fd, file.st_size) == 0) {
        extend(room->database_fd, (uint64_t)file.st_size, room->reserved_bytes);
    }
    errno = error;
    return false;
}

void room_take_ballast(const struct room *room)
{
    uint64_t size = file_size(room->folder->ballast);
    if (size >= BALLAST_BYTES) {
        return;
    }
    int fd = open(room->folder->ballast, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0) {
        return;
    }
    while (size < BALLAST_BYTES && posix_fallocate(fd, (off_t)size, BALLAST_STEP) == 0) {
        size += BALLAST_STEP;
    }
    close(fd);
}

void room_drop_ballast(const struct room *room)
{
    unlink(room->folder->ballast);
}
