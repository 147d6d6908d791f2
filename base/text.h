/*
 * Messages for people. Nothing here allocates or fails: what does not fit is cut and marked.
 *
 * Whatever a user named goes through QUOTED() or ESCAPED() before it enters a message, so that
 * it cannot forge a line or drive a terminal.
 */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/macros.h"

enum {
    TEXT_CAPACITY = 2048
};

/* Start one with `= {0}`. */
struct text {
    size_t length;
    char chars[TEXT_CAPACITY];
};

void text_add(struct text *text, const char *format, ...) PRINTF_LIKE(2, 3);
void text_add_list(struct text *text, const char *format, va_list arguments) PRINTF_LIKE(2, 0);

/* Replaces the text and returns false, so that a failing function ends in one statement. */
bool text_fail(struct text *why, const char *format, ...) PRINTF_LIKE(2, 3);

/* Adds bytes with control characters, backslashes and invalid UTF-8 written as escapes. */
void text_add_escaped(struct text *text, const void *data, size_t size);

/* Like text_add_escaped(), but keeps backslashes, for a message that is escaped already. */
void text_add_printable(struct text *text, const char *message);

/*
 * Escapes as text_add_escaped() does, at any length. The caller frees the result, which is NULL
 * without memory.
 */
char *text_escape(const void *data, size_t size);

/* The length of the printable UTF-8 character at `data`, or 0 if there is none. */
size_t text_printable(const void *data, size_t size);

/* Orders digits by their value: "n9" before "n10". */
int text_compare_natural(const char *left, const char *right);

/* A few words returned by value. The macros' strings last until the end of the statement. */
struct phrase {
    char chars[256];
};

struct phrase phrase_of(const char *format, ...) PRINTF_LIKE(1, 2);
struct phrase phrase_escaped(const void *data, size_t size, const char *quote);
struct phrase phrase_duration(uint64_t ms);

#define PHRASE(...) (phrase_of(__VA_ARGS__).chars)
#define ESCAPED(string) (phrase_escaped(string, strlen(string), "").chars)
#define QUOTED(string) (phrase_escaped(string, strlen(string), "\"").chars)
#define QUOTED_BYTES(data, size) (phrase_escaped(data, size, "\"").chars)
#define DURATION(ms) (phrase_duration(ms).chars) /* "250 ms", "1.5 s", "12 min" */
#define PLURAL(count) ((count) == 1 ? "" : "s")
