/*
 * Parses values as people type them. Surrounding white space and a byte-order mark are ignored. On
 * failure `why` says what is wrong and what would do; the caller adds where the value came from.
 */
#pragma once

#include "base/text.h"

struct span {
    const char *chars;
    size_t length;
};

struct span span_trimmed(const char *chars, size_t length);

/* Steps past `prefix` if the span starts with it, in whichever case. */
bool span_skip(struct span *span, const char *prefix);

bool parse_integer(const char *string, int64_t least, int64_t most, int64_t *value,
                   struct text *why);

/* The same for an int. */
bool parse_int(const char *string, int least, int most, int *value, struct text *why);

/* Takes 1, true, t, yes, y and on, and their opposites, in either case. */
bool parse_bool(const char *string, bool *value, struct text *why);

/* Returns the index of `word`, in either case, among `choices` such as "red, green", or -1. */
int parse_choice(const char *word, const char *choices, struct text *why);

/* Takes the next item that is not empty off a list with commas. Returns false at the list's end. */
bool parse_next_item(const char **list, struct phrase *item);

/* "1.5" is seconds; the units ms, s, m, h and d may follow, as in "1h30m". At most 49 days. */
bool parse_duration(const char *string, uint32_t *ms, struct text *why);

/* The same, up to 100 years. */
bool parse_long_duration(const char *string, uint64_t *ms, struct text *why);

/* "4096" is bytes; K, M, G and T (also Ki, KiB, KB and so on) are powers of 1024. */
bool parse_size(const char *string, uint64_t *bytes, struct text *why);

/* Refuses a leading ~, which a shell leaves alone in --flag=~/path. */
bool parse_folder(const char *string, struct text *why);

/* getenv(), but an empty or blank variable counts as unset. */
const char *parse_env(const char *name);

/* For programs only: the same, trimmed in place. A file of variables may end its lines in CR LF. */
const char *parse_env_trimmed(const char *name);
