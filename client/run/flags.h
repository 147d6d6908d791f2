/* The table of flags: what each is called, what it means and how its value is read. */
#pragma once

#include "run/options.h"

struct flag {
    const char *name;
    char letter;
    const char *value; /* Its name in the help; NULL for a switch. */
    const char *help;  /* NULL for a flag that is only known in order to explain its absence. */

    /* `field` is at `offset` in the options. A switch's value is a number, which 0 turns off. */
    bool (*read)(struct options *options, void *field, const char *value, struct text *why);
    size_t offset;

    const char *heading; /* Starts a section of the help. */
    const char *note;    /* Why the flag has no effect. */
    const char *refusal; /* Why it cannot be used. */
};

enum {
    MOST_FLAGS = 48
};

extern const struct flag FLAGS[];
extern const size_t FLAG_COUNT;
