/* Loading a vendor's library into a table of function pointers. */
#pragma once

#include "common/error.h"

struct symbol {
    const char *name;
    size_t offset; /* In the table. */
    bool optional;
};

struct library {
    const char *title;
    const char *variable; /* Names a file to load instead of the usual ones. */
    const char *files[4]; /* In order of preference, but one that is loaded already wins. */
    const struct symbol *symbols;
    size_t symbol_count;
};

/* Fails with MUSTER_UNSUPPORTED. A library stays loaded, since its threads may outlive us. */
muster_status library_load(const struct library *library, void *table, muster_error *error);
