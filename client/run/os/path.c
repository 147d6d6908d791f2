/* Formats paths, finds programs, and removes folders. */
#include "run/os/path.h"

#include <errno.h>
#include <ftw.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool path_format(char path[PATH_MAX], const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    if (length < 0 || length >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return false;
    }
    return true;
}

bool path_of_sibling(const char *name, char path[PATH_MAX])
{
    char self[PATH_MAX] = "";
    const char *slash =
        readlink("/proc/self/exe", self, sizeof self - 1) > 0 ? strrchr(self, '/') : NULL;
    return slash != NULL && path_format(path, "%.*s/%s", (int)(slash - self), self, name) &&
           access(path, F_OK) == 0;
}

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *walk)
{
    (void)file;
    (void)type;
    (void)walk;
    remove(path);
    return 0;
}

void path_remove_tree(const char *folder)
{
    enum {
        OPEN_FOLDERS = 4
    };
    nftw(folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

bool path_create_folders(const char *path)
{
    char partial[PATH_MAX];
    for (const char *end = path; *end != '\0';) {
        end = strchrnul(end + 1, '/');
        if (!path_format(partial, "%.*s", (int)(end - path), path) ||
            (mkdir(partial, 0777) != 0 && errno != EEXIST)) {
            return false;
        }
    }
    return true;
}

bool path_create_folder_of(const char *file)
{
    char path[PATH_MAX];
    return path_format(path, "%.*s", (int)(strrchr(file, '/') - file), file) &&
           (mkdir(path, 0777) == 0 || errno == EEXIST || path_create_folders(path));
}

/* Returns 0 if the file can be executed, or else an errno value. */
static int check_executable(const char *path)
{
    struct stat file;
    if (stat(path, &file) != 0) {
        return errno;
    }
    if (S_ISDIR(file.st_mode)) {
        return EISDIR;
    }
    return access(path, X_OK) == 0 ? 0 : errno;
}

int path_find_executable(const char *name, char path[PATH_MAX])
{
    if (strchr(name, '/') != NULL) {
        return path_format(path, "%s", name) ? check_executable(path) : errno;
    }
    const char *folders = getenv("PATH");
    int best = ENOENT;
    for (const char *at = folders != NULL ? folders : "/usr/bin:/bin";; at++) {
        int length = (int)strcspn(at, ":");
        int error = path_format(path, "%.*s%s%s", length, at, length > 0 ? "/" : "", name)
                        ? check_executable(path)
                        : errno;
        best = error == 0 || error == EACCES ? error : best;
        at += length;
        if (best == 0 || *at == '\0') {
            return best;
        }
    }
}
