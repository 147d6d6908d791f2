/*
 * The command line of every program: one table of flags drives the parser, the defaults from the
 * environment and the help. A program calls flags_parse() and then flags_read().
 */
#pragma once

#include "base/text.h"

enum {
    MOST_FLAGS = 64
};

/* Converts `value` and stores it in `field`. On failure `why` says what is wrong with the value. */
typedef bool flag_reader(const char *value, void *field, struct text *why);

/* How a flag's environment variable gives its default. */
enum flag_variable {
    VARIABLE_TRIMMED,  /* White space around the value is dropped. */
    VARIABLE_VERBATIM, /* White space is part of the value. */
    VARIABLE_NONE,     /* The flag has no variable. */
};

struct flag {
    const char *name; /* Without the leading dashes. */

    /*
     * What the help calls the value, or NULL for a switch. A form like "[=MODE]" makes the value
     * optional. A flag that is given without a value is read as "1".
     */
    const char *value;
    flag_reader *read; /* NULL ignores the value. */
    void *field;
    const char *help; /* NULL leaves the flag out of the help. */

    const char *heading; /* Starts a section of the help. */
    void (*print)(void); /* If set, the flag calls this and ends the program. */
    enum flag_variable variable;
    char letter;     /* The short form. -h always means --help. */
    bool repeatable; /* Every occurrence is read. Otherwise only the last is. */
    bool extension;  /* An abbreviation means this flag only if it fits no ordinary one. */
};

enum flag_syntax {
    /* Flags come before the operands, with their names in full. */
    SYNTAX_POSIX,
    /* The same, but flags may stand anywhere before "--", and "-5" is an operand. */
    SYNTAX_PERMUTED,
    /*
     * Python's argparse, as torchrun uses it: names may be abbreviated or spelt with underscores,
     * and a flag never takes the next flag for its value. getopt_long() cannot do this.
     */
    SYNTAX_ARGPARSE,
};

/* Give it static storage: it owns the copies of variables that fields point to. */
struct command_line {
    const char *program;
    enum flag_syntax syntax;
    const struct flag *flags;
    size_t flag_count;
    const char *variable_prefix; /* With "PET_", PET_NODE_RANK is for --node-rank. May be NULL. */

    /* The functions below fill in the rest. */
    const char *values[MOST_FLAGS]; /* The last value of each flag, or NULL. */
    bool from_variable[MOST_FLAGS];
    char **operands; /* Ends with NULL. */
    int operand_count;
    bool has_separator; /* A "--" ended the flags. */
};

/* Splits main()'s arguments into `values` and `operands`, reusing `argv` for the latter. */
bool flags_parse(struct command_line *line, char **argv, struct text *why);

/* Reads each flag's value, or else its variable, into its field, in the order of the table. */
bool flags_read(struct command_line *line, struct text *why);

/* Reads one value that was typed, and names the flag in `why`. */
bool flag_set(const struct flag *flag, const char *value, struct text *why);

/* Returns the flag with exactly this name, or NULL. */
const struct flag *flags_find(const struct command_line *line, const char *name);

/* Returns "--name" or the name of the variable, whichever gave the flag its value, or else "". */
struct phrase flags_source(const struct command_line *line, const char *name);

/* Returns the name of the flag's environment variable. */
struct phrase flag_variable_name(const char *prefix, const struct flag *flag);

/* Prints a line of help for each flag, with `width` columns for its name and value. */
void flags_print_help(const struct flag *flags, size_t count, int width);

flag_reader flag_read_bool;              /* bool */
flag_reader flag_read_string;            /* const char * */
flag_reader flag_read_duration;          /* uint32_t, in milliseconds */
flag_reader flag_read_positive_duration; /* The same, but refuses 0. */
