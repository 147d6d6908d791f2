/* Fills in macros as Python's string.Template.safe_substitute() does, which torchrun uses. */
#include "run/os/template.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The length of the "$name" or "${name}" at the start of `text`, or 0 if it is not there. */
static size_t reference_length(const char *text, const char *name)
{
    if (text[0] != '$') {
        return 0;
    }
    bool braced = text[1] == '{';
    size_t start = braced ? 2 : 1;
    size_t end = start + strlen(name);
    if (strncmp(text + start, name, strlen(name)) != 0) {
        return 0;
    }
    if (braced) {
        return text[end] == '}' ? end + 1 : 0;
    }
    return isalnum((unsigned char)text[end]) || text[end] == '_' ? 0 : end;
}

/* Writes the macro or character at the start of `text`, and returns how much of `text` that was. */
static size_t expand_next(FILE *out, const char *text, const struct macro *macros, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        size_t length = reference_length(text, macros[i].name);
        if (length > 0) {
            fputs(macros[i].value, out);
            return length;
        }
    }
    fputc(text[0], out);
    return 1;
}

char *template_expand(const char *pattern, const struct macro *macros, size_t count,
                      const char *two_dollars)
{
    char *result = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&result, &size);
    if (out == NULL) {
        return NULL;
    }
    while (*pattern != '\0') {
        if (strncmp(pattern, "$$", 2) == 0) {
            fputs(two_dollars, out);
            pattern += 2;
        } else {
            pattern += expand_next(out, pattern, macros, count);
        }
    }
    bool failed = ferror(out) != 0;
    if (fclose(out) != 0 || failed) {
        free(result);
        return NULL;
    }
    return result;
}
