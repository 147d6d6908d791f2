/* Parses numbers, booleans, lists, durations and sizes. */
#include "base/parse.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

static const char SPACES[] = " \t\r\n\v\f";

struct unit {
    uint64_t worth; /* 0 ends a list. */
    const char *names[5];
};

struct span span_trimmed(const char *chars, size_t length)
{
    static const char MARK[] = "\xef\xbb\xbf";
    if (length >= strlen(MARK) && memcmp(chars, MARK, strlen(MARK)) == 0) {
        chars += strlen(MARK);
        length -= strlen(MARK);
    }
    while (length > 0 && memchr(SPACES, chars[0], sizeof SPACES - 1) != NULL) {
        chars++;
        length--;
    }
    while (length > 0 && memchr(SPACES, chars[length - 1], sizeof SPACES - 1) != NULL) {
        length--;
    }
    return (struct span){chars, length};
}

bool span_skip(struct span *span, const char *prefix)
{
    size_t length = strlen(prefix);
    if (span->length < length || strncasecmp(span->chars, prefix, length) != 0) {
        return false;
    }
    *span = (struct span){span->chars + length, span->length - length};
    return true;
}

bool parse_integer(const char *string, int64_t least, int64_t most, int64_t *value,
                   struct text *why)
{
    char *end = NULL;
    errno = 0;
    const char *start = span_trimmed(string, strlen(string)).chars;
    long long number = strtoll(start, &end, 10);
    if (end == start || end[strspn(end, SPACES)] != '\0') {
        return text_fail(why, "%s is not a whole number", QUOTED(string));
    }
    if (errno != 0 || number < least || number > most) {
        return text_fail(why, "%s is out of range; give a number from %" PRId64 " to %" PRId64,
                         QUOTED(string), least, most);
    }
    *value = number;
    return true;
}

bool parse_int(const char *string, int least, int most, int *value, struct text *why)
{
    int64_t wide = 0;
    if (!parse_integer(string, least, most, &wide, why)) {
        return false;
    }
    *value = (int)wide;
    return true;
}

bool parse_next_item(const char **list, struct phrase *item)
{
    while (**list != '\0') {
        const char *end = *list + strcspn(*list, ",");
        struct span span = span_trimmed(*list, (size_t)(end - *list));
        *list = *end != '\0' ? end + 1 : end;
        if (span.length > 0) {
            *item = phrase_of("%.*s", (int)span.length, span.chars);
            return true;
        }
    }
    return false;
}

int parse_choice(const char *word, const char *choices, struct text *why)
{
    struct phrase choice;
    const char *rest = choices;
    for (int i = 0; parse_next_item(&rest, &choice); i++) {
        if (strcasecmp(word, choice.chars) == 0) {
            return i;
        }
    }
    text_fail(why, "%s is not one of %s", QUOTED(word), choices);
    return -1;
}

bool parse_bool(const char *string, bool *value, struct text *why)
{
    int choice = parse_choice(string, "0, 1, false, true, f, t, no, yes, n, y, off, on", why);
    *value = choice % 2 == 1;
    return choice >= 0 ||
           text_fail(why, "%s is neither true nor false; use 1 or 0", QUOTED(string));
}

static bool is_letter(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/* Whether `word` is among the names, of which an empty one stands for no unit at all. */
static bool has_name(const struct unit *unit, struct span word)
{
    for (size_t i = 0; i < LENGTH(unit->names) && unit->names[i] != NULL; i++) {
        if (strlen(unit->names[i]) == word.length &&
            strncasecmp(unit->names[i], word.chars, word.length) == 0) {
            return true;
        }
    }
    return false;
}

/*
 * Takes a decimal with its unit, and adds it to `value`. NULL if there is none. strtod() would
 * follow the host program's locale.
 */
static const struct unit *take_quantity(const char **at, const struct unit *units, double *value)
{
    double number = 0;
    double scale = 1;
    size_t digits = 0;
    for (bool fraction = false; (**at >= '0' && **at <= '9') || (**at == '.' && !fraction); ++*at) {
        if (**at == '.') {
            fraction = true;
        } else {
            number = number * 10 + (**at - '0');
            scale *= fraction ? 10 : 1;
            digits++;
        }
    }
    struct span word = {*at + strspn(*at, SPACES), 0};
    while (is_letter(word.chars[word.length])) {
        word.length++;
    }
    *at = word.chars + word.length + strspn(word.chars + word.length, SPACES);
    for (; digits > 0 && units->worth > 0; units++) {
        if (has_name(units, word)) {
            *value += number * (double)units->worth / scale;
            return units;
        }
    }
    return NULL;
}

/* Several parts go from large units to small. In "1h30", the 30 could mean either of two. */
static bool read_time(const char *string, double *ms)
{
    static const struct unit UNITS[] = {
        {1000, {""}},
        {86400000, {"d", "day", "days"}},
        {3600000, {"h", "hr", "hrs", "hour", "hours"}},
        {60000, {"m", "min", "mins", "minute", "minutes"}},
        {1000, {"s", "sec", "secs", "second", "seconds"}},
        {1, {"ms", "msec"}},
        {0},
    };
    const char *at = span_trimmed(string, strlen(string)).chars;
    const struct unit *unit = take_quantity(&at, UNITS, ms);
    while (unit != NULL && unit != UNITS && *at != '\0') {
        unit = take_quantity(&at, unit + 1, ms);
    }
    return unit != NULL && *at == '\0';
}

static bool parse_time(const char *string, double bound_ms, const char *longest, uint64_t *ms,
                       struct text *why)
{
    double value = 0;
    if (!read_time(string, &value)) {
        return text_fail(why, "%s is not a duration; write it like 30, 1.5s, 250ms, 10m or 1h30m",
                         QUOTED(string));
    }
    if (!(value < bound_ms)) {
        return text_fail(why, "%s is too long; the most is %s", QUOTED(string), longest);
    }
    *ms = (uint64_t)(value + 0.999); /* A tiny duration is not zero. */
    return true;
}

bool parse_duration(const char *string, uint32_t *ms, struct text *why)
{
    uint64_t wide = 0;
    if (!parse_time(string, UINT32_MAX, "49 days", &wide, why)) {
        return false;
    }
    *ms = (uint32_t)wide;
    return true;
}

bool parse_long_duration(const char *string, uint64_t *ms, struct text *why)
{
    return parse_time(string, 100 * 366 * 86400e3, "100 years", ms, why);
}

bool parse_size(const char *string, uint64_t *bytes, struct text *why)
{
    static const struct unit UNITS[] = {
        {1, {"", "B"}},
        {1 << 10, {"K", "KB", "Ki", "KiB"}},
        {1 << 20, {"M", "MB", "Mi", "MiB"}},
        {1 << 30, {"G", "GB", "Gi", "GiB"}},
        {UINT64_C(1) << 40, {"T", "TB", "Ti", "TiB"}},
        {0},
    };
    const char *at = span_trimmed(string, strlen(string)).chars;
    double value = 0;
    if (take_quantity(&at, UNITS, &value) == NULL || *at != '\0' || !(value < 0x1p53)) {
        return text_fail(why, "%s is not a size; write it like 4096, 64K, 8M or 1G",
                         QUOTED(string));
    }
    *bytes = (uint64_t)value;
    return true;
}

bool parse_folder(const char *string, struct text *why)
{
    return string[0] != '~' ||
           text_fail(why, "%s starts with a ~ that no shell has expanded; write the full path",
                     QUOTED(string));
}

const char *parse_env(const char *name)
{
    const char *value = getenv(name);
    return value != NULL && span_trimmed(value, strlen(value)).length > 0 ? value : NULL;
}

const char *parse_env_trimmed(const char *name)
{
    char *value = getenv(name);
    struct span trimmed = value != NULL ? span_trimmed(value, strlen(value)) : (struct span){0};
    if (trimmed.length == 0) {
        return NULL;
    }
    value += trimmed.chars - value;
    value[trimmed.length] = '\0';
    return value;
}
