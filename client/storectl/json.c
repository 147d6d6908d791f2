/* Prints JSON on standard output. */
#include "storectl/json.h"

#include <stdio.h>

static enum exit_status print_with(json_t *value, size_t flags)
{
    /* In ASCII, no name can smuggle a control sequence to the terminal. */
    bool printed = value != NULL && json_dumpf(value, stdout, flags | JSON_ENSURE_ASCII) == 0;
    json_decref(value);
    putchar('\n');
    return printed ? EXIT_OK : print_error(EXIT_FAILED, "cannot write the JSON");
}

enum exit_status json_print(json_t *value)
{
    return print_with(value, JSON_INDENT(2));
}

enum exit_status json_print_line(json_t *value)
{
    return print_with(value, JSON_COMPACT);
}
