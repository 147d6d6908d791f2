/* The launcher's folders, laid out like torchrun's. */
#pragma once

#include <limits.h>

#include "run/options.h"

struct logs {
    char scratch[PATH_MAX]; /* The user's alone, and removed at the end. */
    struct phrase sockets;  /* The launcher's name for `scratch` in a socket's address. */
    char folder[PATH_MAX]; /* Holds attempt_N/LOCAL_RANK/. The scratch folder, if no log is kept. */
    bool discarded;        /* --log-dir=/dev/null */
};

bool logs_create(struct logs *logs, const struct options *options, const char *run_id,
                 struct text *why);
void logs_remove_scratch(const struct logs *logs);

/* For a path from logs_path(). It waits for the file system, and sets errno if it fails. */
bool logs_create_folder_of(const char *file);

/* The path of a file of one worker, or with a negative `local_rank`, of the whole attempt. */
void logs_path(const struct logs *logs, uint32_t attempt, int local_rank, const char *name,
               char path[PATH_MAX]);
