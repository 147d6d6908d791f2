/* Splits the command line into flags and the program, by the rules of Python's argparse. */
#pragma once

#include "run/flags.h"

/*
 * Stores the last value of FLAGS[i] in `values[i]`, "1" for a switch. Returns the program and what
 * follows it, within `arguments`, or NULL for a usage error. Exits after --help or --version.
 */
char **command_line_split(char **arguments, const char *values[MOST_FLAGS], struct text *why);
