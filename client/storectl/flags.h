/* The command line's flags, in one table from which the help is printed too. */
#pragma once

#include "storectl/invocation.h"

/* Reads the flags, and gathers the other words at the front of `words` as the arguments. */
enum exit_status flags_read(char **words, struct invocation *invocation);

/* Refuses a flag that was given but belongs to other commands. */
enum exit_status flags_check(const struct invocation *invocation, const char *command);

/* Those that `command` takes, or with NULL all. */
void flags_print_help(const char *command);
