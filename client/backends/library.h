/* Loads a vendor's library into a table of function pointers. */
#pragma once

#include "common/error.h"

struct symbol {
    const char *name;
    size_t offset; /* Where its pointer goes in the table. */
    bool optional;
};

/* An entry of a symbol list, which loads `name` into `member` of the struct `table`. */
// clang-format off
#define REQUIRED_SYMBOL(table, member, name) {name, offsetof(table, member), false}
#define OPTIONAL_SYMBOL(table, member, name) {name, offsetof(table, member), true}
// clang-format on

struct library {
    const char *title;
    const char *variable;         /* Names a file to load instead of the usual ones. */
    const char *files[4];         /* In order of preference, but one that is loaded already wins. */
    const char *wheel;            /* What to ask pip for, if NVIDIA has a wheel. */
    const char *wheel_folders[2]; /* Where under nvidia/ the wheel puts the library. */
    const char *beside;           /* Optional. A file whose own installation is searched first. */
    const struct symbol *symbols;
    size_t symbol_count;
};

/* Fails with MUSTER_UNSUPPORTED. A library stays loaded, since its threads may outlive us. */
muster_status library_load(const struct library *library, void *table, muster_error *error);

/* The file that a loaded table came from. The string lasts as long as the process. */
const char *library_file(const struct library *library, const void *table);
