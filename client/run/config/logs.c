/* Finds a usable place for the log and scratch folders, and names the files in them. */
#include "run/config/logs.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/parse.h"
#include "proto/socket.h"
#include "run/os/path.h"
#include "run/output/say.h"

enum {
    LONGEST_SOCKET_FOLDER = 96, /* A socket's whole path has 107 bytes. */
    ROOM_FOR_FILES = 64,
};

static struct phrase as_file_name(const char *name)
{
    struct phrase safe = phrase_of("%.100s", name);
    for (char *at = safe.chars; *at != '\0'; at++) {
        if (!isalnum((unsigned char)*at) && *at != '-' && (*at != '.' || at == safe.chars)) {
            *at = '_';
        }
    }
    return safe;
}

/* Tries to write a file, since a folder that could be made may still be on a full disk. */
static bool takes_files(const char *folder)
{
    char path[PATH_MAX];
    path_format(path, "%s/probe", folder);
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0) {
        return false;
    }
    bool written = write(fd, "", 1) == 1;
    close(fd);
    unlink(path);
    return written;
}

/* Makes STEM and a random ending in `parent`. Its path is absolute, as workers may chdir(). */
static bool create_private_folder(char path[PATH_MAX], const char *parent, const char *stem)
{
    char absolute[PATH_MAX];
    if (realpath(parent, absolute) == NULL ||
        !path_format(path, "%s/%sXXXXXX", strcmp(absolute, "/") != 0 ? absolute : "", stem)) {
        return false;
    }
    if (strlen(path) >= PATH_MAX - ROOM_FOR_FILES) {
        errno = ENAMETOOLONG;
        return false;
    }
    return mkdtemp(path) != NULL;
}

/* Names the scratch folder for sockets, and tries one, since some file systems have none. */
static bool takes_sockets(struct logs *logs)
{
    int folder = -1; /* Stays open for as long as the name is used. */
    logs->sockets = phrase_of("%s", logs->scratch);
    if (strlen(logs->scratch) > LONGEST_SOCKET_FOLDER || strchr(logs->scratch, ',') != NULL) {
        folder = open(logs->scratch, O_PATH | O_CLOEXEC);
        logs->sockets = phrase_of("/proc/self/fd/%d", folder);
    }
    struct address probe = {.is_unix = true};
    snprintf(probe.name, sizeof probe.name, "%.200s/probe", logs->sockets.chars);
    int fd = socket_listen_at(&probe, 1);
    if (fd >= 0) {
        close(fd);
        unlink(probe.name);
    } else if (folder >= 0) {
        close(folder);
    }
    return fd >= 0;
}

static bool create_scratch_in(struct logs *logs, const char *parent)
{
    if (parent == NULL || !create_private_folder(logs->scratch, parent, "muster-run-")) {
        return false;
    }
    struct stat folder;
    bool usable =
        stat(logs->scratch, &folder) == 0 && takes_files(logs->scratch) && takes_sockets(logs);
    if (usable) {
        logs->owner = folder.st_uid;
        /* systemd-tmpfiles does not age a locked folder. The lock lasts as long as we do. */
        flock(open(logs->scratch, O_RDONLY | O_CLOEXEC), LOCK_SH | LOCK_NB);
    } else {
        rmdir(logs->scratch);
    }
    return usable;
}

/* Where Python's tempfile, and so torchrun, looks before it takes the current folder. */
#define TEMPORARY_FOLDERS                                                                          \
    parse_env("TMPDIR"), parse_env("TEMP"), parse_env("TMP"), "/tmp", "/var/tmp", "/usr/tmp"

static bool fail_for_want_of_folder(struct text *why)
{
    return text_fail(why, "cannot create a temporary folder in TMPDIR, /tmp, /var/tmp or the "
                          "current folder; point TMPDIR or --log-dir at a writable one");
}

/* `log_folder` may be NULL. */
static bool create_scratch(struct logs *logs, const char *log_folder, struct text *why)
{
    const char *parents[] = {TEMPORARY_FOLDERS, "/dev/shm", log_folder, "."};
    for (size_t i = 0; i < LENGTH(parents); i++) {
        if (create_scratch_in(logs, parents[i])) {
            return true;
        }
    }
    logs->scratch[0] = '\0';
    return fail_for_want_of_folder(why);
}

static bool create_run_folder(struct logs *logs, const char *parent, const char *run_id)
{
    return create_private_folder(logs->folder, parent, PHRASE("%s_", as_file_name(run_id).chars));
}

static bool create_temporary_run_folder(struct logs *logs, const char *run_id, struct text *why)
{
    const char *parents[] = {TEMPORARY_FOLDERS, "."};
    if (parents[0] != NULL && parents[0][0] != '~') {
        path_create_folders(parents[0]);
    }
    for (size_t i = 0; i < LENGTH(parents); i++) {
        if (parents[i] == NULL || !create_run_folder(logs, parents[i], run_id)) {
            continue;
        }
        if (takes_files(logs->folder)) {
            say("logs are in %s", ESCAPED(logs->folder));
            return true;
        }
        rmdir(logs->folder);
    }
    return fail_for_want_of_folder(why);
}

static bool writes_logs(const struct options *options)
{
    for (size_t i = 0; i < MOST_PROCESSES; i++) {
        if (options->redirected[i] != 0 || options->teed[i] != 0) {
            return true;
        }
    }
    return false;
}

bool logs_create(struct logs *logs, const struct options *options, const char *run_id,
                 struct text *why)
{
    const char *given = options->log_dir;
    logs->discarded = given != NULL && strcmp(given, "/dev/null") == 0;
    if (logs->discarded || (given == NULL && !writes_logs(options))) {
        return create_scratch(logs, NULL, why) && path_format(logs->folder, "%s", logs->scratch);
    }
    if (given != NULL && !(path_create_folders(given) && create_run_folder(logs, given, run_id))) {
        return text_fail(why, "cannot create a log folder in %s (%s); give another --log-dir",
                         QUOTED(given), strerror(errno));
    }
    return (given != NULL || create_temporary_run_folder(logs, run_id, why)) &&
           create_scratch(logs, logs->folder, why);
}

bool logs_restore_scratch(const struct logs *logs)
{
    struct stat folder;
    if (!path_create_folder_of(logs->scratch) ||
        (mkdir(logs->scratch, S_IRWXU) != 0 && errno != EEXIST) ||
        lstat(logs->scratch, &folder) != 0) {
        return false;
    }
    errno = EPERM;
    return S_ISDIR(folder.st_mode) && folder.st_uid == logs->owner;
}

void logs_remove_scratch(const struct logs *logs)
{
    if (logs->scratch[0] != '\0') {
        path_remove_tree(logs->scratch);
    }
}

void logs_path(const struct logs *logs, uint32_t attempt, int local_rank, const char *name,
               char path[PATH_MAX])
{
    path_format(path, "%s/attempt_%u/%s%s", logs->folder, attempt,
                local_rank >= 0 ? PHRASE("%d/", local_rank) : "", name);
}
