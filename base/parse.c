#include "base/parse.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

static const char SPACES[] = " \t\r\n\v\f";

struct unit {
    const char *name;
    uint64_t worth;
};

struct span span_trimmed(const char *chars, size_t length)
{
    while (length > 0 && memchr(SPACES, chars[0], sizeof SPACES - 1) != NULL) {
        chars++;
        length--;
    }
    while (length > 0 && memchr(SPACES, chars[length - 1], sizeof SPACES - 1) != NULL) {
        length--;
    }
    return (struct span){chars, length};
}

bool parse_integer(const char *string, int64_t least, int64_t most, int64_t *value,
                   struct text *why)
{
    char *end = NULL;
    errno = 0;
    long long number = strtoll(string, &end, 10);
    if (end == string || end[strspn(end, SPACES)] != '\0') {
        return text_fail(why, "%s is not a whole number", QUOTED(string));
    }
    if (errno != 0 || number < least || number > most) {
        return text_fail(why, "%s is out of range; give a number from %" PRId64 " to %" PRId64,
                         QUOTED(string), least, most);
    }
    *value = number;
    return true;
}

/* Reads a decimal and a unit. strtod() would follow the host program's locale. */
static bool parse_quantity(const char *string, const struct unit *units, double *value)
{
    const char *at = string + strspn(string, SPACES);
    double number = 0;
    double scale = 1;
    size_t digits = 0;
    for (bool fraction = false; (*at >= '0' && *at <= '9') || (*at == '.' && !fraction); at++) {
        if (*at == '.') {
            fraction = true;
        } else {
            number = number * 10 + (*at - '0');
            scale *= fraction ? 10 : 1;
            digits++;
        }
    }
    struct span name = span_trimmed(at, strlen(at));
    for (; digits > 0 && units->name != NULL; units++) {
        if (strlen(units->name) == name.length &&
            strncasecmp(units->name, name.chars, name.length) == 0) {
            *value = number * (double)units->worth / scale;
            return true;
        }
    }
    return false;
}

static bool parse_time(const char *string, double bound_ms, const char *longest, uint64_t *ms,
                       struct text *why)
{
    static const struct unit UNITS[] = {{"", 1000},     {"ms", 1},       {"s", 1000},
                                        {"sec", 1000},  {"m", 60000},    {"min", 60000},
                                        {"h", 3600000}, {"d", 86400000}, {NULL, 0}};
    double value = 0;
    if (!parse_quantity(string, UNITS, &value)) {
        return text_fail(why, "%s is not a duration; write it like 30, 1.5s, 250ms, 10m or 2h",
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
    static const struct unit UNITS[] = {{"", 1},         {"B", 1},         {"K", 1 << 10},
                                        {"KB", 1 << 10}, {"KiB", 1 << 10}, {"M", 1 << 20},
                                        {"MB", 1 << 20}, {"MiB", 1 << 20}, {"G", 1 << 30},
                                        {"GB", 1 << 30}, {"GiB", 1 << 30}, {NULL, 0}};
    double value = 0;
    if (!parse_quantity(string, UNITS, &value) || !(value < 0x1p53)) {
        return text_fail(why, "%s is not a size; write it like 4096, 64K, 8M or 1G",
                         QUOTED(string));
    }
    *bytes = (uint64_t)value;
    return true;
}

const char *parse_env(const char *name)
{
    const char *value = getenv(name);
    return value != NULL && value[strspn(value, SPACES)] != '\0' ? value : NULL;
}
