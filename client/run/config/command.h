/* Works out what to execute for the user's program, before anything has been started. */
#pragma once

#include <limits.h>

#include "run/config/options.h"

enum {
    EXIT_CANNOT_RUN = 126, /* As in a shell. */
    EXIT_NOT_FOUND = 127,
};

struct command {
    char path[PATH_MAX];
    char **words;            /* The caller frees the array. */
    bool is_python;          /* `path` is the interpreter that muster-run has found. */
    const char *two_dollars; /* What "$$" in `words` becomes. */

    /* These two tell this job from another of the same name. */
    struct phrase program; /* The base name of the script, module or executable. */
    uint64_t arguments_hash;
};

/* Returns 0, or the code to exit with. */
int command_resolve(struct command *command, const struct options *options, struct text *why);
