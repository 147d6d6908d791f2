#include "run/output/logs.h"

#include <ctype.h>
#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/parse.h"
#include "run/output/say.h"
#include "run/path.h"

enum {
    /* A socket's path has 107 bytes, and the private store's goes into the scratch folder. */
    LONGEST_SCRATCH_PARENT = 80,
    ROOM_FOR_FILES = 64,
};

static bool create_scratch(struct logs *logs, struct text *why)
{
    const char *parents[] = {parse_env("TMPDIR"), "/tmp", "/dev/shm"};
    for (size_t i = 0; i < LENGTH(parents); i++) {
        const char *parent = parents[i];
        if (parent != NULL && parent[0] == '/' && strlen(parent) <= LONGEST_SCRATCH_PARENT &&
            strchr(parent, ',') == NULL &&
            path_format(logs->scratch, "%s/muster-run-XXXXXX", parent) &&
            mkdtemp(logs->scratch) != NULL) {
            return true;
        }
    }
    logs->scratch[0] = '\0';
    return text_fail(why, "cannot create a temporary folder (%s); point TMPDIR at a writable one",
                     strerror(errno));
}

static bool create_folders(const char *path)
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

/* The path is absolute, as workers may change their directory. */
static bool create_run_folder(struct logs *logs, const char *parent, const char *run_id,
                              struct text *why)
{
    char absolute[PATH_MAX];
    if (!create_folders(parent) || realpath(parent, absolute) == NULL ||
        !path_format(logs->folder, "%s/%s_XXXXXX", absolute, as_file_name(run_id).chars) ||
        mkdtemp(logs->folder) == NULL) {
        return text_fail(why, "cannot create a log folder in %s (%s); give another --log-dir",
                         QUOTED(parent), strerror(errno));
    }
    return strlen(logs->folder) < PATH_MAX - ROOM_FOR_FILES ||
           text_fail(why, "the path %s is too long; give another --log-dir", QUOTED(parent));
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
    logs->discarded = options->log_dir != NULL && strcmp(options->log_dir, "/dev/null") == 0;
    if (options->log_dir != NULL && !logs->discarded) {
        return create_run_folder(logs, options->log_dir, run_id, why) && create_scratch(logs, why);
    }
    if (logs->discarded || !writes_logs(options)) {
        return create_scratch(logs, why) && path_format(logs->folder, "%s", logs->scratch);
    }
    const char *temporary = parse_env("TMPDIR");
    if (!create_run_folder(logs, temporary != NULL ? temporary : "/tmp", run_id, why)) {
        return false;
    }
    say("logs are in %s", ESCAPED(logs->folder));
    return create_scratch(logs, why);
}

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *walk)
{
    (void)file;
    (void)type;
    (void)walk;
    remove(path);
    return 0;
}

void logs_remove_scratch(const struct logs *logs)
{
    enum {
        DEPTH = 4
    };
    if (logs->scratch[0] != '\0') {
        nftw(logs->scratch, remove_entry, DEPTH, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    }
}

void logs_path(const struct logs *logs, uint32_t attempt, int local_rank, const char *name,
               char path[PATH_MAX])
{
    path_format(path, "%s/attempt_%u/%s%s", logs->folder, attempt,
                local_rank >= 0 ? PHRASE("%d/", local_rank) : "", name);
}

bool logs_create_worker_folder(const struct logs *logs, uint32_t attempt, uint32_t local_rank,
                               struct text *why)
{
    char path[PATH_MAX];
    logs_path(logs, attempt, (int)local_rank, "", path);
    return mkdir(path, 0777) == 0 || create_folders(path) ||
           text_fail(why, "cannot create the log folder %s (%s)", QUOTED(path), strerror(errno));
}
