/* Creates and locks a data folder, and keeps its commit count. */
#include "server/journal/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    LOCK_TIMEOUT_MS = 1000, /* A store that has just been killed may not be gone yet. */
    COUNT_DIGITS = 20,
};

/* A folder's entry survives a power cut only once its parent has been synced. */
static bool make_one(const char *path)
{
    if (mkdir(path, S_IRWXU) != 0) {
        return errno == EEXIST;
    }
    char parent[PATH_MAX + sizeof "/.."];
    snprintf(parent, sizeof parent, "%s/..", path);
    int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
    return true;
}

static bool make_with_parents(char *path)
{
    bool made = true;
    for (char *at = strchr(path + 1, '/'); at != NULL && made; at = strchr(at + 1, '/')) {
        *at = '\0';
        made = make_one(path);
        *at = '/';
    }
    return made && make_one(path);
}

static bool lock(int fd)
{
    uint64_t deadline_ms = clock_now_ms() + LOCK_TIMEOUT_MS;
    while (flock(fd, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK || clock_now_ms() > deadline_ms) {
            return false;
        }
        struct timespec pause = clock_timespec(LOCK_TIMEOUT_MS / 100);
        nanosleep(&pause, NULL);
    }
    return true;
}

static bool join(char joined[PATH_MAX], const char *path, const char *name)
{
    errno = ENAMETOOLONG;
    /* To SQLite, a name that starts with "file:" is a URI. */
    return snprintf(joined, PATH_MAX, "%s%s/%s", path[0] == '/' ? "" : "./", path, name) < PATH_MAX;
}

bool folder_open(struct folder *folder, const char *path, struct text *why)
{
    char count_path[PATH_MAX];
    snprintf(folder->path, sizeof folder->path, "%s", path);
    folder->count_fd = -1;
    if (join(folder->database, path, "journal.db") && join(folder->log, path, "journal.db-wal") &&
        join(folder->ballast, path, "ballast") && join(count_path, path, "tally") &&
        make_with_parents(folder->path)) {
        folder->count_fd = open(count_path, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    }
    if (folder->count_fd < 0) {
        return text_fail(why,
                         "cannot use %s as the data folder: %s; give a folder that this user "
                         "may write",
                         QUOTED(path), strerror(errno));
    }
    if (lock(folder->count_fd)) {
        return true;
    }
    if (errno == EWOULDBLOCK) {
        text_fail(why,
                  "the data folder %s is in use by another musterd; stop that one, or give each "
                  "store a folder of its own",
                  QUOTED(path));
    } else {
        text_fail(why, "cannot lock the data folder %s: %s; put it on a local disk", QUOTED(path),
                  strerror(errno));
    }
    folder_close(folder);
    return false;
}

void folder_close(struct folder *folder)
{
    close(folder->count_fd);
}

/* The count is written twice, so that damage to this file is not taken for lost commits. */
static struct phrase count_line(uint64_t commits)
{
    return phrase_of("%0*" PRIu64 " %0*" PRIu64 "\n", COUNT_DIGITS, commits, COUNT_DIGITS, commits);
}

uint64_t folder_commit_count(const struct folder *folder)
{
    struct phrase line = {0};
    if (pread(folder->count_fd, line.chars, sizeof line.chars - 1, 0) < 0) {
        return 0;
    }
    uint64_t commits = strtoull(line.chars, NULL, 10);
    return strcmp(line.chars, count_line(commits).chars) == 0 ? commits : 0;
}

void folder_set_commit_count(const struct folder *folder, uint64_t commits)
{
    struct phrase line = count_line(commits);
    ssize_t written = pwrite(folder->count_fd, line.chars, strlen(line.chars), 0);
    (void)written; /* A count that is too low does no harm. */
}

uint64_t file_size(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? (uint64_t)status.st_size : 0;
}
