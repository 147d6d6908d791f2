#include "storectl/json.h"

#include <stdio.h>

enum exit_status json_print(json_t *value)
{
    /* In ASCII, no name can smuggle a control sequence to the terminal. */
    bool printed =
        value != NULL && json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII) == 0;
    json_decref(value);
    putchar('\n');
    return printed ? EXIT_OK : complain(EXIT_FAILED, "cannot write the JSON");
}
