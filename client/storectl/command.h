/* The list of storectl's commands. Each is defined in commands/, with its flags and handler. */
#pragma once

#include "base/flags.h"
#include "storectl/cli.h"

enum {
    MOST_COMMAND_FLAGS = 4
};

struct subcommand {
    const char *name;
    const char *usage, *summary; /* For the help: its arguments, and what it does. */
    int least_arguments, most_arguments;
    bool needs_job; /* From --job or the environment. */

    /* Besides the common ones. Flags of one name must agree on whether they take a value. */
    const struct flag *flags[MOST_COMMAND_FLAGS];
    enum exit_status (*run)(struct cli *cli);
};

/* In the order of the help. COMMAND(STATUS) stands for COMMAND_STATUS. */
#define ALL_COMMANDS(HEADING, COMMAND)                                                             \
    HEADING("Views")                                                                               \
    COMMAND(STATUS)                                                                                \
    COMMAND(JOBS)                                                                                  \
    COMMAND(MEMBERS)                                                                               \
    COMMAND(GROUPS)                                                                                \
    COMMAND(KEYS)                                                                                  \
    COMMAND(STRAGGLERS)                                                                            \
    COMMAND(BRINGUP)                                                                               \
    HEADING("Finding out more")                                                                    \
    COMMAND(STACKS)                                                                                \
    COMMAND(LINKS)                                                                                 \
    COMMAND(EVENTS)                                                                                \
    COMMAND(MESH)                                                                                  \
    COMMAND(DOCTOR)                                                                                \
    COMMAND(HELP)                                                                                  \
    HEADING("Acting on a job")                                                                     \
    COMMAND(HOLD)                                                                                  \
    COMMAND(RELEASE)                                                                               \
    COMMAND(EVICT)                                                                                 \
    COMMAND(ABORT)                                                                                 \
    COMMAND(RM)                                                                                    \
    HEADING("The store itself")                                                                    \
    COMMAND(TOKEN)                                                                                 \
    COMMAND(BACKUP)                                                                                \
    COMMAND(RESTORE)                                                                               \
    COMMAND(SALVAGE)                                                                               \
    HEADING("A job's keys, for scripts")                                                           \
    COMMAND(SET)                                                                                   \
    COMMAND(GET)                                                                                   \
    COMMAND(ADD)                                                                                   \
    COMMAND(DEL)                                                                                   \
    COMMAND(LIST)                                                                                  \
    COMMAND(WAIT)                                                                                  \
    COMMAND(BARRIER)

#define SKIP_HEADING(text)
#define DECLARE_COMMAND(NAME) extern const struct subcommand COMMAND_##NAME;
ALL_COMMANDS(SKIP_HEADING, DECLARE_COMMAND)
