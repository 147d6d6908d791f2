/* Fills in the macros of workers' arguments and line prefixes. */
#pragma once

#include <stddef.h>

struct macro {
    const char *name, *value;
};

/*
 * Replaces $name and ${name} with the macro's value, and $$ with `two_dollars`, for which torchrun
 * has "$". Any other $ stays. The caller frees the result, which is NULL without memory.
 */
char *template_expand(const char *pattern, const struct macro *macros, size_t count,
                      const char *two_dollars);
