/* Creates the launcher's log and scratch folders, laid out like torchrun's. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "run/config/options.h"

struct logs {
    char scratch[PATH_MAX]; /* Only the user can enter it, and it is removed at the end. */
    uid_t owner;            /* Of `scratch`. A file server may know the user by another id. */
    struct phrase sockets;  /* The launcher's name for `scratch` in a socket's address. */
    /* Holds attempt_N/LOCAL_RANK/. It is the scratch folder if no log is kept. */
    char folder[PATH_MAX];
    bool discarded; /* --log-dir=/dev/null */
};

bool logs_create(struct logs *logs, const struct options *options, const char *run_id,
                 struct text *why);

/*
 * Makes the scratch folder again if something has cleaned up since. Fails, with errno set, if
 * another user has taken its name, because workers run the code in it.
 */
bool logs_restore_scratch(const struct logs *logs);
void logs_remove_scratch(const struct logs *logs);

/* The path of a file of one worker, or with a negative `local_rank`, of the whole attempt. */
void logs_path(const struct logs *logs, uint32_t attempt, int local_rank, const char *name,
               char path[PATH_MAX]);
