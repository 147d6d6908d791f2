/* Finds shell syntax in variables: systemd and docker read a file of them without a shell. */
#pragma once

#include "base/text.h"

/*
 * Fails if a variable whose name starts with `prefix` still has quotes, a comment, a ~ or a $NAME.
 * `why` names the variable but not its value, which may be a secret. `exempt` is a variable to pass
 * over, or NULL.
 */
bool variables_check(const char *prefix, const char *exempt, struct text *why);
