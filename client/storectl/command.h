/* The commands, which are defined in commands/ and listed for the user in main.c. */
#pragma once

#include "storectl/invocation.h"

struct command {
    const char *name;
    const char *usage, *summary; /* For the help: its arguments, and what it does. */
    int least_arguments, most_arguments;
    bool needs_job; /* From --job or the environment. */
    enum exit_status (*run)(struct invocation *invocation);
};

/* backup.c */
extern const struct command COMMAND_BACKUP;
/* doctor.c */
extern const struct command COMMAND_DOCTOR;
/* events.c */
extern const struct command COMMAND_EVENTS;
/* intervene.c */
extern const struct command COMMAND_HOLD, COMMAND_RELEASE, COMMAND_ABORT, COMMAND_EVICT, COMMAND_RM;
/* keys.c */
extern const struct command COMMAND_SET, COMMAND_GET, COMMAND_ADD, COMMAND_DEL, COMMAND_LIST,
    COMMAND_WAIT, COMMAND_BARRIER;
/* links.c */
extern const struct command COMMAND_LINKS;
/* members.c */
extern const struct command COMMAND_MEMBERS;
/* mesh.c */
extern const struct command COMMAND_MESH;
/* restore.c */
extern const struct command COMMAND_RESTORE;
/* salvage.c */
extern const struct command COMMAND_SALVAGE;
/* stacks.c */
extern const struct command COMMAND_STACKS;
/* status.c */
extern const struct command COMMAND_STATUS, COMMAND_JOBS;
/* tables.c */
extern const struct command COMMAND_GROUPS, COMMAND_KEYS, COMMAND_STRAGGLERS, COMMAND_BRINGUP;
/* token.c */
extern const struct command COMMAND_TOKEN;
