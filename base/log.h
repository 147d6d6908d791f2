/* Leveled lines on standard error, for the programs. The library never logs. */
#pragma once

#include "base/text.h"

enum log_level {
    LOG_DEBUG,
    LOG_INFO,
    LOG_WARNING,
    LOG_ERROR
};

enum log_format {
    LOG_TEXT,
    LOG_JSON /* One object a line, with "time", "level" and "message". */
};

/* Call it once. From then on lines below `least` are dropped, and logging never blocks. */
void log_setup(enum log_level least, enum log_format format);

/* From now on, prints at most `most` similar lines in ten seconds. Debug lines are not counted. */
void log_limit_repeats(uint64_t most);

/*
 * Both log how many repeats were left out: log_review() once the ten seconds are over, and
 * log_close() at once.
 */
void log_review(void);
void log_close(void);

bool log_parse_level(const char *name, enum log_level *level, struct text *why);
bool log_parse_format(const char *name, enum log_format *format, struct text *why);
void log_line(enum log_level level, const char *format, ...) PRINTF_LIKE(2, 3);
