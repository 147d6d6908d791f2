/* Reads files of secrets, and refuses lines that do not look like one. */
#include "proto/token_file.h"

#include <ctype.h>
#include <errno.h>

#include "base/file.h"
#include "base/parse.h"

enum {
    LARGEST_FILE = 16 << 10,
    SHORTEST_SECRET = 16,
    FEWEST_CHANGES = 3,
};

/* `why` follows the token's source in a sentence. */
static bool copy_token(struct span line, char token[LONGEST_TOKEN + 1], struct text *why)
{
    if (line.length > LONGEST_TOKEN) {
        return text_fail(why, "is longer than the limit of %d bytes", LONGEST_TOKEN);
    }
    for (size_t i = 0; i < line.length; i++) {
        /* Beyond ASCII, what looks the same may differ, and HTTP headers cannot carry it. */
        if (line.chars[i] < ' ' || line.chars[i] > '~') {
            return text_fail(why,
                             "has a character that is not printable ASCII at byte %zu; copy it "
                             "again, or make a secret with `openssl rand -hex 32`",
                             i + 1);
        }
    }
    memcpy(token, line.chars, line.length);
    token[line.length] = '\0';
    return true;
}

/*
 * Counts changes between digits, small letters and capitals. Random text has many, and a title few.
 */
static size_t count_changes(const char *line)
{
    size_t count = 0;
    for (const unsigned char *at = (const unsigned char *)line; *at != '\0'; at++) {
        count += (isdigit(at[0]) && isalpha(at[1])) || (isalpha(at[0]) && isdigit(at[1])) ||
                 (islower(at[0]) && isupper(at[1]));
    }
    return count;
}

/* Refuses a title or a note, since any line would work as a secret. `why` follows "line 3". */
static bool check_secret(const char *line, struct text *why)
{
    const char *fault = strchr(line, ' ') != NULL        ? "has a space in it"
                        : strlen(line) < SHORTEST_SECRET ? "is short enough to guess"
                        : count_changes(line) < FEWEST_CHANGES
                            ? "is no random mix of letters and digits"
                            : NULL;
    return fault == NULL || text_fail(why,
                                      "does not look like a secret, as it %s; start a comment with "
                                      "#, and make a secret with `openssl rand -hex 32`",
                                      fault);
}

bool token_lines_parse(const char *chars, size_t size, struct token_lines *lines, struct text *why)
{
    lines->count = 0;
    if (size >= 2 && (memcmp(chars, "\xff\xfe", 2) == 0 || memcmp(chars, "\xfe\xff", 2) == 0)) {
        return text_fail(why, "is UTF-16; save it as UTF-8");
    }
    for (size_t start = 0, end = 0, number = 1; start < size; start = end + 1, number++) {
        for (end = start; end < size && chars[end] != '\n' && chars[end] != '\r';) {
            end++;
        }
        struct span line = span_trimmed(chars + start, end - start);
        end += end + 1 < size && memcmp(chars + end, "\r\n", 2) == 0 ? 1 : 0;
        if (line.length == 0 || line.chars[0] == '#') {
            continue;
        }
        if (lines->count == MOST_TOKEN_LINES) {
            return text_fail(why, "has more than %d lines; remove those that are out of use",
                             MOST_TOKEN_LINES);
        }
        char *item = lines->items[lines->count++];
        if (!copy_token(line, item, why) || !check_secret(item, why)) {
            return text_fail(why, "is unusable: line %zu %s", number, why->chars);
        }
    }
    return lines->count > 0 ||
           text_fail(why,
                     "is empty but for blank lines and # comments; put a secret or token in it");
}

bool token_lines_read(const char *path, struct token_lines *lines, struct text *why)
{
    char chars[LARGEST_FILE + 1];
    size_t size = 0;
    int error = file_read(path, chars, sizeof chars, &size);
    /* A path that does not exist may be the token itself, so the message leaves it out. */
    if ((error == ENOENT || error == ENAMETOOLONG) && path[0] != '/' && path[0] != '.') {
        return text_fail(why, "there is no such token file in this folder; give its full path, "
                              "not the token itself");
    }
    if (error != 0) {
        return text_fail(why, "cannot read the token file %s: %s", QUOTED(path), strerror(error));
    }
    bool read = size <= LARGEST_FILE ? token_lines_parse(chars, size, lines, why)
                                     : text_fail(why, "is too large to be one; check the path");
    explicit_bzero(chars, size);
    return read || text_fail(why, "the token file %s %s", QUOTED(path), why->chars);
}

bool token_choose(const char *token, const char *file, char chosen[LONGEST_TOKEN + 1],
                  struct text *why)
{
    chosen[0] = '\0';
    if (token != NULL) {
        return copy_token(span_trimmed(token, strlen(token)), chosen, why) ||
               text_fail(why, "the token %s", why->chars);
    }
    if (file == NULL) {
        return true;
    }
    struct token_lines lines;
    bool read = token_lines_read(file_path_trimmed(file).chars, &lines, why);
    if (read) {
        memcpy(chosen, lines.items[0], strlen(lines.items[0]) + 1);
    }
    explicit_bzero(&lines, sizeof lines);
    return read;
}
