#include "base/log.h"

#include <stdio.h>
#include <strings.h>
#include <time.h>

static const char *const NAMES[] = {"debug", "info", "warning", "error"};

static enum log_level threshold = LOG_INFO;

void log_setup(enum log_level least)
{
    threshold = least;
}

bool log_parse_level(const char *name, enum log_level *level, struct text *why)
{
    for (size_t i = 0; i < LENGTH(NAMES); i++) {
        if (strcasecmp(name, NAMES[i]) == 0 ||
            (i == LOG_WARNING && strcasecmp(name, "warn") == 0)) {
            *level = (enum log_level)i;
            return true;
        }
    }
    return text_fail(why, "%s is not a level; use debug, info, warning or error", QUOTED(name));
}

bool log_enabled(enum log_level level)
{
    return level >= threshold;
}

void log_line(enum log_level level, const char *format, ...)
{
    if (!log_enabled(level)) {
        return;
    }
    struct text text = {0};
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);

    struct timespec now;
    struct tm utc;
    char stamp[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &utc));
    fprintf(stderr, "%s.%03ldZ %-7s %s\n", stamp, now.tv_nsec / 1000000, NAMES[level], text.chars);
}
