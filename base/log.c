/* Formats log lines as text or JSON, limits repeats, and hands them to the spool. */
#include "base/log.h"

#include <inttypes.h>
#include <pthread.h>
#include <strings.h>
#include <time.h>

#include "base/clock.h"
#include "base/repeats.h"
#include "base/spool.h"

/* Each takes the time, the level and the message. */
#define TEXT_LINE "%s %-7s %s"
#define JSON_LINE "{\"time\":\"%s\",\"level\":\"%s\",\"message\":\"%s\"}"

static const char *const NAMES[] = {"debug", "info", "warning", "error"};

static enum log_level threshold = LOG_INFO;
static enum log_format style = LOG_TEXT;
static struct repeats repeats;
static pthread_mutex_t repeats_lock = PTHREAD_MUTEX_INITIALIZER;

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

bool log_parse_format(const char *name, enum log_format *format, struct text *why)
{
    *format = strcasecmp(name, "json") == 0 ? LOG_JSON : LOG_TEXT;
    return *format == LOG_JSON || strcasecmp(name, "text") == 0 ||
           text_fail(why, "%s is not a format; use text or json", QUOTED(name));
}

/* Once a message is printable, JSON needs only its quotes and backslashes escaped. */
static void print_json(const char *time, const char *level, const char *message)
{
    struct text printable = {0};
    text_add_printable(&printable, message);
    char escaped[2 * TEXT_CAPACITY];
    char *end = escaped;
    for (const char *at = printable.chars; *at != '\0'; at++) {
        if (*at == '"' || *at == '\\') {
            *end++ = '\\';
        }
        *end++ = *at;
    }
    *end = '\0';
    spool_add(JSON_LINE, time, level, escaped);
}

static struct phrase time_now(void)
{
    struct timespec now;
    struct tm utc;
    char stamp[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &utc));
    return phrase_of("%s.%03ldZ", stamp, now.tv_nsec / 1000000);
}

static void print_line(int level, const char *line)
{
    if (style == LOG_JSON) {
        print_json(time_now().chars, NAMES[level], line);
    } else {
        spool_add(TEXT_LINE, time_now().chars, NAMES[level], line);
    }
}

static struct phrase notice_of(uint64_t dropped)
{
    return phrase_of(style == LOG_JSON ? JSON_LINE : TEXT_LINE, time_now().chars,
                     NAMES[LOG_WARNING],
                     PHRASE("dropped %" PRIu64 " line%s here that standard error did not take; "
                            "check what reads or stores this log",
                            dropped, PLURAL(dropped)));
}

void log_setup(enum log_level least, enum log_format format)
{
    threshold = least;
    style = format;
    spool_start(notice_of);
}

void log_limit_repeats(uint64_t most)
{
    repeats.most = most;
}

static void review(uint64_t now_ms)
{
    pthread_mutex_lock(&repeats_lock);
    repeats_review(&repeats, now_ms, print_line);
    pthread_mutex_unlock(&repeats_lock);
}

void log_review(void)
{
    review(clock_now_ms());
}

void log_close(void)
{
    review(clock_now_ms() + REPEATS_WINDOW_MS);
}

void log_line(enum log_level level, const char *format, ...)
{
    if (level < threshold) {
        return;
    }
    struct text text = {0};
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);

    pthread_mutex_lock(&repeats_lock);
    if (repeats.most == 0 || level == LOG_DEBUG ||
        repeats_admit(&repeats, (int)level, text.chars, clock_now_ms())) {
        print_line((int)level, text.chars);
    }
    pthread_mutex_unlock(&repeats_lock);
}
