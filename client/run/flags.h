/* The table of flags: what each is called, what it means and how its value is read. */
#pragma once

#include "run/options.h"

/* How the flag's PET_* variable gives its default. */
enum flag_variable {
    VARIABLE_TRIMMED,  /* Without surrounding white space. */
    VARIABLE_VERBATIM, /* Its white space matters. */
    VARIABLE_NONE,
};

struct flag {
    const char *name;
    const char *value; /* Its name in the help; NULL for a switch. */
    const char *help;  /* NULL for a flag that the help does not list. */

    /* `field` is at `offset` in the options. A switch's value is a number, which 0 turns off. */
    bool (*read)(struct options *options, void *field, const char *value, struct text *why);
    size_t offset;

    enum flag_variable variable;
    char letter;
    bool value_is_optional; /* It must then follow an "=". Without one it is "1". */
    bool own;               /* torchrun lacks it, so an abbreviation prefers any of torchrun's. */
    void (*print)(void);    /* For a flag that only prints something. */
    const char *heading;    /* Starts a section of the help. */
    const char *note;       /* Why the flag has no effect. */
};

enum {
    MOST_FLAGS = 48
};

extern const struct flag FLAGS[];
extern const size_t FLAG_COUNT;

/* Its other spelling, as in "nproc_per_node". */
struct phrase flag_with_underscores(const struct flag *flag);
