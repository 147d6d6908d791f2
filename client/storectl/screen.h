/* Prints for people: text in colour, where that is wanted, and tables with aligned columns. */
#pragma once

#include "storectl/cli.h"

enum colour {
    PLAIN,
    BOLD,
    RED,
    YELLOW,
    GREEN
};

/* Whether standard output is a terminal that understands control sequences. */
bool screen_is_terminal(void);

/* Prints with control characters escaped. Colour needs a terminal, and NO_COLOR forbids it. */
void screen_print(enum colour colour, const char *format, ...) PRINTF_LIKE(2, 3);

enum {
    MOST_COLUMNS = 9
};

/* Start one with `= {0}`. */
struct grid {
    const char *heading; /* If set, the rows are indented and it stands before the first. */
    struct grid_row {
        enum colour colour;
        size_t count;
        char *cells[MOST_COLUMNS];
    } * rows;
    size_t row_count, capacity;
    bool incomplete; /* Memory ran out. */
};

void grid_add(struct grid *grid, enum colour colour, const char *const *cells, size_t count);

/* Copies the strings as one row. */
#define GRID_ADD(grid, colour, ...)                                                                \
    grid_add(grid, colour, (const char *const[]){__VA_ARGS__},                                     \
             sizeof((const char *const[]){__VA_ARGS__}) / sizeof(const char *))

/* Prints the rows and frees them. */
enum exit_status grid_print(struct grid *grid);
