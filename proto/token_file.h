/*
 * Files of secrets or tokens, one a line, as any editor saves them. Blank lines, and those that
 * start with #, are passed over, and every other must look like a secret. No message quotes a line.
 */
#pragma once

#include "base/text.h"

enum {
    LONGEST_TOKEN = 1023,
    MOST_TOKEN_LINES = 8
};

struct token_lines {
    size_t count; /* At least 1. */
    char items[MOST_TOKEN_LINES][LONGEST_TOKEN + 1];
};

/* `why` follows the file's name in a sentence. */
bool token_lines_parse(const char *chars, size_t size, struct token_lines *lines, struct text *why);

bool token_lines_read(const char *path, struct token_lines *lines, struct text *why);

/* Chooses a client's token: `token`, trimmed, or else the first line of `file`, or else "". */
bool token_choose(const char *token, const char *file, char chosen[LONGEST_TOKEN + 1],
                  struct text *why);
