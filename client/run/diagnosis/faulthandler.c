/*
 * Parses a dump of Python's faulthandler, which writes each thread as a heading, and then `File
 * "a.py", line 3 in f` for each frame. The main thread comes last, and only it is kept.
 */
#include "run/diagnosis/faulthandler.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

void faulthandler_read(struct evbuffer *dump, struct evbuffer *stack)
{
    static const char FILE_IS[] = "  File \"";
    static const char LINE_IS[] = "\", line ";
    for (char *line = NULL; (line = evbuffer_readln(dump, NULL, EVBUFFER_EOL_LF)) != NULL;
         free(line)) {
        const char *number = strstr(line, LINE_IS);
        if (strstr(line, "hread 0x") != NULL && line[0] != ' ') {
            evbuffer_drain(stack, SIZE_MAX);
        } else if (strncmp(line, FILE_IS, strlen(FILE_IS)) == 0 && number != NULL &&
                   number >= line + strlen(FILE_IS)) {
            const char *file = line + strlen(FILE_IS);
            evbuffer_add_printf(stack, "%s%.*s:%s", evbuffer_get_length(stack) > 0 ? "\n" : "",
                                (int)(number - file), file, number + strlen(LINE_IS));
        }
    }
    evbuffer_drain(dump, SIZE_MAX);
}
