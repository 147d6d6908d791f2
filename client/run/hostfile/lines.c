/* Finds the lines of a text file, whether they end in LF, CR LF or CR. */
#include "run/hostfile/lines.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"

enum {
    LARGEST_FILE = 16 << 20
};

static bool read_each(char *rest, line_reader *read, void *context, struct text *why)
{
    for (size_t number = 1; *rest != '\0'; number++) {
        size_t length = strcspn(rest, "\r\n");
        struct span trimmed = span_trimmed(rest, length);
        char *line = rest + (trimmed.chars - rest);
        rest += length;
        rest += *rest == '\r' ? 1 : 0;
        rest += *rest == '\n' ? 1 : 0;
        line[trimmed.length] = '\0';
        if (line[0] != '\0' && line[0] != '#' && !read(context, line, why)) {
            return text_fail(why, "line %zu: %s", number, why->chars);
        }
    }
    return true;
}

bool lines_read(const char *path, line_reader *read, void *context, struct text *why)
{
    char *chars = calloc(LARGEST_FILE + 1, 1);
    size_t size = 0;
    int error = chars != NULL ? file_read(path, chars, LARGEST_FILE, &size) : ENOMEM;
    bool done = false;
    if (error != 0 || size == LARGEST_FILE) {
        text_fail(why, "cannot read %s (%s); check its path", QUOTED(path),
                  strerror(error != 0 ? error : EFBIG));
    } else if (strlen(chars) < size) {
        text_fail(why, "%s is UTF-16, or not text at all; save it as UTF-8", QUOTED(path));
    } else {
        done = read_each(chars, read, context, why) ||
               text_fail(why, "%s, %s", QUOTED(path), why->chars);
    }
    free(chars);
    return done;
}
