/* Prints coloured text and aligned tables. */
#include "storectl/screen.h"

#include <assert.h>
#include <stdio.h>
#include <unistd.h>
#include <wchar.h>

#include "base/array.h"

enum {
    GAP = 2
};

bool screen_is_terminal(void)
{
    return isatty(STDOUT_FILENO) == 1 && strcmp(wire_string(getenv("TERM")), "dumb") != 0;
}

static void paint(enum colour colour, const char *chars)
{
    static const char *const CODES[] = {
        [BOLD] = "1", [RED] = "1;31", [YELLOW] = "33", [GREEN] = "32"};
    if (colour != PLAIN && wire_string(getenv("NO_COLOR"))[0] == '\0' && screen_is_terminal()) {
        printf("\033[%sm%s\033[0m", CODES[colour], chars);
    } else {
        fputs(chars, stdout);
    }
}

void screen_print(enum colour colour, const char *format, ...)
{
    struct text text = {0};
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    struct text printable = {0};
    text_add_printable(&printable, text.chars);
    paint(colour, printable.chars);
}

void grid_add(struct grid *grid, enum colour colour, const char *const *cells, size_t count)
{
    assert(count <= MOST_COLUMNS);
    if (!ARRAY_RESERVE(grid->rows, grid->capacity, grid->row_count + 1)) {
        grid->incomplete = true;
        return;
    }
    while (count > 1 && cells[count - 1][0] == '\0') {
        count--; /* No line ends in spaces. */
    }
    struct grid_row *row = &grid->rows[grid->row_count++];
    *row = (struct grid_row){.colour = colour};
    for (; row->count < count; row->count++) {
        struct text printable = {0};
        text_add_printable(&printable, cells[row->count]);
        row->cells[row->count] = strdup(printable.chars);
        grid->incomplete = grid->incomplete || row->cells[row->count] == NULL;
    }
}

/* Counts a terminal's columns, of which a character may take none or two. */
static int width_of(const char *chars)
{
    int width = 0;
    mbstate_t state = {0};
    for (size_t left = strlen(chars); left > 0;) {
        wchar_t character = L'?';
        size_t size = mbrtowc(&character, chars, left, &state);
        size = size <= left ? size : 1;
        width += MAX(wcwidth(character), 0);
        chars += size;
        left -= size;
    }
    return width;
}

static void print_rows(const struct grid *grid)
{
    int widths[MOST_COLUMNS] = {0};
    for (size_t i = 0; i < grid->row_count; i++) {
        for (size_t column = 0; column + 1 < grid->rows[i].count; column++) {
            widths[column] = MAX(widths[column], width_of(grid->rows[i].cells[column]));
        }
    }
    for (size_t i = 0; i < grid->row_count; i++) {
        const struct grid_row *row = &grid->rows[i];
        if (grid->heading != NULL) {
            printf("  %-9s ", i == 0 ? grid->heading : "");
        }
        for (size_t column = 0; column < row->count; column++) {
            paint(row->colour, row->cells[column]);
            if (column + 1 < row->count) {
                printf("%*s", widths[column] - width_of(row->cells[column]) + GAP, "");
            }
        }
        putchar('\n');
    }
}

enum exit_status grid_print(struct grid *grid)
{
    bool whole = !grid->incomplete;
    if (whole) {
        print_rows(grid);
    }
    for (size_t i = 0; i < grid->row_count; i++) {
        for (size_t column = 0; column < grid->rows[i].count; column++) {
            free(grid->rows[i].cells[column]);
        }
    }
    free(grid->rows);
    *grid = (struct grid){0};
    return whole ? EXIT_OK : print_error(EXIT_FAILED, "out of memory");
}
