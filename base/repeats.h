/*
 * Tells a flood of log lines from news. Two lines are alike if they differ only in numbers outside
 * quotes, so one client's ports count as one, and one job cannot silence another.
 */
#pragma once

#include "base/text.h"

enum {
    REPEATS_WINDOW_MS = 10 * 1000,
    /* Lines of further kinds in one window, such as a stranger's made-up names, count as one. */
    REPEATS_KINDS = 512
};

/* Start one with its limit. */
struct repeats {
    uint64_t most; /* Of one kind in a window. */
    uint64_t since_ms;
    size_t kind_count;
    struct line_kind {
        uint64_t shape, count;
        int level;
        struct phrase example; /* The first that was left out. */
    } kinds[REPEATS_KINDS + 1];
};

/* Whether the line is to be printed. */
bool repeats_admit(struct repeats *repeats, int level, const char *line, uint64_t now_ms);

/* Once the window is over: tells `print` what was left out, and starts the next. */
void repeats_review(struct repeats *repeats, uint64_t now_ms,
                    void (*print)(int level, const char *line));
