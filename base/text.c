/* Builds bounded messages, and escapes what is not safe to print. */
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static const char CUT[] = "...";

static bool continues_character(uint8_t byte)
{
    return (byte & 0xc0) == 0x80;
}

/* Ends a full buffer with "...", without splitting a UTF-8 character. */
static void mark_cut(char *chars, size_t capacity)
{
    size_t at = capacity - sizeof CUT;
    while (at > 0 && continues_character((uint8_t)chars[at])) {
        at--;
    }
    memcpy(chars + at, CUT, sizeof CUT);
}

void text_add_list(struct text *text, const char *format, va_list arguments)
{
    size_t room = sizeof text->chars - text->length;
    if (room <= 1) {
        return;
    }
    int length = vsnprintf(text->chars + text->length, room, format, arguments);
    if (length >= 0 && (size_t)length >= room) {
        mark_cut(text->chars, sizeof text->chars);
    }
    text->length += MIN((size_t)MAX(length, 0), room - 1);
}

void text_add(struct text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_add_list(text, format, arguments);
    va_end(arguments);
}

bool text_fail(struct text *why, const char *format, ...)
{
    struct text text = {0}; /* An argument may be the old text. */
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    *why = text;
    return false;
}

size_t text_printable(const void *data, size_t size)
{
    static const uint32_t SMALLEST[] = {0, 0, 0xa0, 0x800, 0x10000};
    const uint8_t *bytes = data;
    if (bytes[0] < 0x80) {
        return bytes[0] >= ' ' && bytes[0] != 0x7f ? 1 : 0;
    }
    size_t length = 0;
    while (length < 5 && (bytes[0] & (0x80U >> length)) != 0) {
        length++;
    }
    if (length < 2 || length > 4 || length > size) {
        return 0;
    }
    uint32_t point = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if (!continues_character(bytes[i])) {
            return 0;
        }
        point = point << 6 | (bytes[i] & 0x3fU);
    }
    bool surrogate = point >= 0xd800 && point <= 0xdfff;
    bool reorders = (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
    /* These are invisible, so an error about a name that has one would make no sense. */
    bool unseen = point == 0x200b || point == 0x200e || point == 0x200f || point == 0xfeff;
    bool valid = point >= SMALLEST[length] && point <= 0x10ffff && !surrogate;
    return valid && !reorders && !unseen ? length : 0;
}

enum {
    ESCAPE_SIZE = sizeof "\\xff"
};

/* Writes the first character of `bytes` as a string, and returns how many bytes it took. */
static size_t escape_one(char out[ESCAPE_SIZE], const char *bytes, size_t size, const char *special)
{
    size_t length = text_printable(bytes, size);
    if (bytes[0] == '\n') {
        snprintf(out, ESCAPE_SIZE, "\\n");
    } else if (length == 0) {
        snprintf(out, ESCAPE_SIZE, "\\x%02x", (uint8_t)bytes[0]);
    } else if (strchr(special, bytes[0]) != NULL) {
        snprintf(out, ESCAPE_SIZE, "\\%c", bytes[0]);
    } else {
        *(char *)mempcpy(out, bytes, length) = '\0';
    }
    return MAX(length, 1);
}

static void add_escaped(struct text *text, const char *bytes, size_t size, const char *special)
{
    for (size_t at = 0; at < size && text->length + 1 < sizeof text->chars;) {
        char escape[ESCAPE_SIZE];
        at += escape_one(escape, bytes + at, size - at, special);
        if (text->length + ESCAPE_SIZE < sizeof text->chars) {
            text->length = (size_t)(stpcpy(text->chars + text->length, escape) - text->chars);
        } else {
            text_add(text, "%s", escape); /* Slow, but it marks a cut. */
        }
    }
}

char *text_escape(const void *data, size_t size)
{
    char *escaped = calloc(size + 1, ESCAPE_SIZE - 1);
    for (size_t at = 0, length = 0; at < size && escaped != NULL;
         length += strlen(escaped + length)) {
        at += escape_one(escaped + length, (const char *)data + at, size - at, "\\");
    }
    return escaped;
}

void text_add_escaped(struct text *text, const void *data, size_t size)
{
    add_escaped(text, data, size, "\\");
}

void text_add_printable(struct text *text, const char *message)
{
    add_escaped(text, message, strlen(message), "");
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* Compares the numbers that both strings start with, and steps past them if they are equal. */
static int compare_numbers(const char **left, const char **right)
{
    const char *a = *left;
    const char *b = *right;
    while (*a == '0') {
        a++;
    }
    while (*b == '0') {
        b++;
    }
    int order = 0;
    for (; is_digit(*a) && is_digit(*b); a++, b++) {
        order = order != 0 ? order : *a - *b;
    }
    *left = a;
    *right = b;
    return is_digit(*a) != is_digit(*b) ? is_digit(*a) - is_digit(*b) : order;
}

int text_compare_natural(const char *left, const char *right)
{
    const char *a = left;
    const char *b = right;
    while (*a != '\0' || *b != '\0') {
        int order =
            is_digit(*a) && is_digit(*b) ? compare_numbers(&a, &b) : (uint8_t)*a++ - (uint8_t)*b++;
        if (order != 0) {
            return order;
        }
    }
    /* "n01" and "n1" are different hosts, so they need an order too. */
    return a == left ? 0 : strcmp(left, right);
}

struct phrase phrase_of(const char *format, ...)
{
    struct phrase phrase;
    va_list arguments;
    va_start(arguments, format);
    if (vsnprintf(phrase.chars, sizeof phrase.chars, format, arguments) >=
        (int)sizeof phrase.chars) {
        mark_cut(phrase.chars, sizeof phrase.chars);
    }
    va_end(arguments);
    return phrase;
}

struct phrase phrase_escaped(const void *data, size_t size, const char *quote)
{
    enum {
        LONGEST = 160
    };
    struct text text = {0};
    add_escaped(&text, data, MIN(size, LONGEST), quote[0] != '\0' ? "\\\"" : "\\");
    if (text.length >= LONGEST) {
        mark_cut(text.chars, LONGEST);
    }
    return phrase_of("%s%s%s", quote, text.chars, quote);
}

struct phrase phrase_duration(uint64_t ms)
{
    uint64_t tenths = (ms + 50) / 100;
    uint64_t seconds = (ms + 500) / 1000;
    if (ms < 995) {
        return phrase_of("%" PRIu64 " ms", ms);
    }
    if (tenths < 100 && tenths % 10 != 0) {
        return phrase_of("%" PRIu64 ".%" PRIu64 " s", tenths / 10, tenths % 10);
    }
    if (seconds < 120) {
        return phrase_of("%" PRIu64 " s", seconds);
    }
    if (seconds < 7200) {
        return phrase_of("%" PRIu64 " min", (seconds + 30) / 60);
    }
    return phrase_of("%" PRIu64 " h", (seconds + 1800) / 3600);
}
