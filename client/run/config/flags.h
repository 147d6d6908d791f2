/* The launcher's flags: torchrun's and Muster's own, with PET_* variables as their defaults. */
#pragma once

#include "base/flags.h"
#include "run/config/options.h"

extern const struct flag FLAGS[];
extern const size_t FLAG_COUNT;

/*
 * Splits the command line as torchrun does. Returns the program and its arguments, within `argv`,
 * or NULL for a usage error. Ends the program after --help or --version.
 */
char **run_flags_parse(char **argv, struct text *why);

/* Then reads the flags and their variables over the defaults in `settings`. */
bool run_flags_read(struct options *settings, struct text *why);
