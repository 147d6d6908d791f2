/*
 * Rate-limits repeated log lines. Two lines are similar if they differ only in numbers outside
 * quotes. So the ports of one client count as one kind of line, and one job cannot silence another.
 */
#pragma once

#include "base/text.h"

enum {
    REPEATS_WINDOW_MS = 10 * 1000,
    /*
     * Beyond this many kinds in a window, as when a client makes up names, the rest count as one.
     */
    REPEATS_KINDS = 512
};

/* Set `most` and leave the rest zero. */
struct repeats {
    uint64_t most; /* How many lines of one kind are printed in a window. */
    uint64_t since_ms;
    size_t kind_count;
    struct line_kind {
        uint64_t shape, count;
        int level;
        struct phrase example; /* The first line that was left out. */
    } kinds[REPEATS_KINDS + 1];
};

/* Whether the line is to be printed. */
bool repeats_admit(struct repeats *repeats, int level, const char *line, uint64_t now_ms);

/* If the window is over, tells `print` what was left out and starts the next window. */
void repeats_review(struct repeats *repeats, uint64_t now_ms,
                    void (*print)(int level, const char *line));
