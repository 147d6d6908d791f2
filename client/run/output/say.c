/* Formats the launcher's own lines for standard error. */
#include "run/output/say.h"

#include <unistd.h>

#include "run/output/sink.h"

/* Writes the line in one piece, since other launchers may share the stream. */
static void say_text(struct text *text)
{
    text->length = strlen(text->chars);
    text->chars[text->length] = '\n';
    sink_write_line(sink_standard(STDERR_FILENO), "", (struct span){text->chars, text->length + 1});
}

void say(const char *format, ...)
{
    struct text text = {0};
    text_add(&text, OWN_PREFIX);
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    say_text(&text);
}

void say_quoting(const void *lines, size_t size)
{
    const char *at = lines;
    while (size > 0) {
        const char *newline = memchr(at, '\n', size);
        size_t taken = newline != NULL ? (size_t)(newline - at) + 1 : size;
        size_t length = taken;
        while (length > 0 && (at[length - 1] == '\n' || at[length - 1] == '\r')) {
            length--;
        }
        /* Of a progress bar, only the last state is worth showing. */
        const char *redrawn = memrchr(at, '\r', length);
        const char *shown = redrawn != NULL ? redrawn + 1 : at;
        struct text text = {0};
        text_add(&text, "    | ");
        text_add_escaped(&text, shown, length - (size_t)(shown - at));
        say_text(&text);
        at += taken;
        size -= taken;
    }
}
