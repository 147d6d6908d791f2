/* Creates the launcher's log and scratch folders, laid out like torchrun's. */
#pragma once

#include <limits.h>

#include "run/config/options.h"

struct logs {
    char scratch[PATH_MAX]; /* Only the user can enter it, and it is removed at the end. */
    struct phrase sockets;  /* The launcher's name for `scratch` in a socket's address. */
    /* Holds attempt_N/LOCAL_RANK/. It is the scratch folder if no log is kept. */
    char folder[PATH_MAX];
    bool discarded; /* --log-dir=/dev/null */
};

bool logs_create(struct logs *logs, const struct options *options, const char *run_id,
                 struct text *why);
void logs_remove_scratch(const struct logs *logs);

/* The path of a file of one worker, or with a negative `local_rank`, of the whole attempt. */
void logs_path(const struct logs *logs, uint32_t attempt, int local_rank, const char *name,
               char path[PATH_MAX]);
