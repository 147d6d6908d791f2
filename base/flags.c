/* Parses command lines, reads the values of flags and prints their help. */
#include "base/flags.h"

#include <assert.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/parse.h"

/* ---- Finding the flag that a word names ---- */

/* How well a word names a flag, from worst to best. */
enum name_match {
    MATCH_NONE,
    MATCH_PREFIX_OF_EXTENSION,
    MATCH_PREFIX,
    MATCH_WHOLE,
};

static struct phrase with_underscores(const char *name)
{
    struct phrase spelt = phrase_of("%s", name);
    for (char *dash = strchr(spelt.chars, '-'); dash != NULL; dash = strchr(dash, '-')) {
        *dash = '_';
    }
    return spelt;
}

/* `name` has no leading dashes, and may go on with "=VALUE". */
static enum name_match match_name(const struct flag *flag, const char *name, bool argparse)
{
    size_t length = strcspn(name, "=");
    if (strncmp(name, flag->name, length) != 0 &&
        (!argparse || strncmp(name, with_underscores(flag->name).chars, length) != 0)) {
        return MATCH_NONE;
    }
    if (flag->name[length] == '\0') {
        return MATCH_WHOLE;
    }
    return !argparse ? MATCH_NONE : flag->extension ? MATCH_PREFIX_OF_EXTENSION : MATCH_PREFIX;
}

/* Returns how many flags match best, and one of them in `found`. */
static size_t find_by_name(const struct command_line *line, const char *name,
                           const struct flag **found)
{
    enum name_match best = MATCH_PREFIX_OF_EXTENSION;
    size_t count = 0;
    for (const struct flag *flag = line->flags; flag < line->flags + line->flag_count; flag++) {
        enum name_match match = match_name(flag, name, line->syntax == SYNTAX_ARGPARSE);
        if (match >= best) {
            count = match > best ? 1 : count + 1;
            best = match;
            *found = flag;
        }
    }
    return count;
}

const struct flag *flags_find(const struct command_line *line, const char *name)
{
    const struct flag *flag = NULL;
    return find_by_name(line, name, &flag) == 1 && strcmp(flag->name, name) == 0 ? flag : NULL;
}

static const struct flag *find_by_letter(const struct command_line *line, char letter)
{
    for (const struct flag *flag = line->flags; flag < line->flags + line->flag_count; flag++) {
        if (flag->letter == letter) {
            return flag;
        }
    }
    return letter == 'h' ? flags_find(line, "help") : NULL;
}

/* Whether `string` is like "12", "1.5" or ".5". */
static bool is_decimal(const char *string)
{
    static const char DIGITS[] = "0123456789";
    const char *end = string + strspn(string, DIGITS);
    if (end[0] == '.' && strspn(end + 1, DIGITS) > 0) {
        end += 1 + strspn(end + 1, DIGITS);
    }
    return *end == '\0';
}

static bool looks_like_flag(const struct command_line *line, const char *word)
{
    if (word[0] != '-' || word[1] == '\0') {
        return false;
    }
    if (line->syntax != SYNTAX_ARGPARSE) {
        return line->syntax == SYNTAX_POSIX || isdigit((unsigned char)word[1]) == 0;
    }
    /* To argparse a negative number is no flag, nor is a word with a space that names none. */
    const struct flag *flag = NULL;
    bool known = word[1] == '-' ? find_by_name(line, word + 2, &flag) > 0
                                : find_by_letter(line, word[1]) != NULL;
    return known || (!is_decimal(word + 1) && strchr(word, ' ') == NULL);
}

/* ---- Parsing ---- */

struct flag_parser {
    struct command_line *line;
    char **next;
    struct text *why;
};

static bool refuse_word(const struct flag_parser *parser, const char *word, bool is_ambiguous)
{
    /* The value is left out, as it may be a secret. */
    struct phrase name = phrase_escaped(word, strcspn(word, "="), "\"");
    if (parser->line->syntax == SYNTAX_ARGPARSE) {
        return text_fail(parser->why, "%s is %s; see %s --help", name.chars,
                         is_ambiguous ? "short for several flags" : "not a flag",
                         parser->line->program);
    }
    return text_fail(parser->why, "unknown flag %s%s", name.chars,
                     parser->line->syntax == SYNTAX_PERMUTED
                         ? "; put -- before a key or value that starts with a dash"
                         : "");
}

static bool refuse_missing_value(const struct flag_parser *parser, const char *name)
{
    switch (parser->line->syntax) {
    case SYNTAX_POSIX:
        return text_fail(parser->why, "\"--%s\" needs a value", name);
    case SYNTAX_PERMUTED:
        return text_fail(parser->why, "--%s needs a value", name);
    default:
        return text_fail(parser->why,
                         "--%s needs a value; check for an empty variable, or write --%s=VALUE if "
                         "the value starts with a dash",
                         name, name);
    }
}

static bool needs_value(const struct flag *flag)
{
    return flag->value != NULL && flag->value[0] != '[';
}

/* `value` is the one that was part of the flag's own word, or NULL. */
static bool take_flag(struct flag_parser *parser, const struct flag *flag, const char *value)
{
    struct command_line *line = parser->line;
    bool argparse = line->syntax == SYNTAX_ARGPARSE;
    if (flag->value == NULL && value != NULL) {
        return text_fail(parser->why, "--%s takes no value%s", flag->name,
                         argparse ? PHRASE("; see %s --help", line->program) : "");
    }
    if (value == NULL && needs_value(flag)) {
        value = *parser->next++;
        if (value == NULL || (argparse && looks_like_flag(line, value))) {
            return refuse_missing_value(parser, flag->name);
        }
    }
    if (flag->print != NULL) {
        flag->print();
        exit(EXIT_SUCCESS);
    }
    value = value != NULL ? value : "1";
    line->values[flag - line->flags] = value;
    return !flag->repeatable || flag_set(flag, value, parser->why);
}

static bool take_long_flag(struct flag_parser *parser, const char *word)
{
    const struct flag *flag = NULL;
    size_t count = find_by_name(parser->line, word + 2, &flag);
    const char *equals = strchr(word, '=');
    return count == 1 ? take_flag(parser, flag, equals != NULL ? equals + 1 : NULL)
                      : refuse_word(parser, word, count > 1);
}

/* Takes words like "-m", "-t3", "-t=3" and "-mt 3". */
static bool take_short_flags(struct flag_parser *parser, const char *word)
{
    for (const char *at = word + 1; *at != '\0'; at++) {
        const struct flag *flag = find_by_letter(parser->line, *at);
        if (flag == NULL) {
            return refuse_word(parser, word, false);
        }
        if (at[1] == '=' || (at[1] != '\0' && flag->value != NULL)) {
            return take_flag(parser, flag, at + (at[1] == '=' ? 2 : 1));
        }
        if (!take_flag(parser, flag, NULL)) {
            return false;
        }
    }
    return true;
}

bool flags_parse(struct command_line *line, char **argv, struct text *why)
{
    assert(line->flag_count <= MOST_FLAGS);
    line->operands = argv[0] != NULL ? argv + 1 : argv;
    struct flag_parser parser = {line, line->operands, why};
    bool flags_ended = false;
    while (*parser.next != NULL) {
        char *word = *parser.next++;
        if (!flags_ended && strcmp(word, "--") == 0) {
            flags_ended = line->has_separator = true;
        } else if (flags_ended || !looks_like_flag(line, word)) {
            line->operands[line->operand_count++] = word;
            flags_ended = flags_ended || line->syntax != SYNTAX_PERMUTED;
        } else if (!(word[1] == '-' ? take_long_flag : take_short_flags)(&parser, word)) {
            return false;
        }
    }
    line->operands[line->operand_count] = NULL;
    return true;
}

/* ---- Reading values ---- */

struct phrase flag_variable_name(const char *prefix, const struct flag *flag)
{
    struct phrase name = phrase_of("%s%s", prefix, with_underscores(flag->name).chars);
    for (char *at = name.chars; *at != '\0'; at++) {
        *at = (char)toupper((unsigned char)*at);
    }
    return name;
}

struct phrase flags_source(const struct command_line *line, const char *name)
{
    const struct flag *flag = flags_find(line, name);
    assert(flag != NULL);
    if (line->from_variable[flag - line->flags]) {
        return flag_variable_name(line->variable_prefix, flag);
    }
    return line->values[flag - line->flags] != NULL ? phrase_of("--%s", name) : (struct phrase){0};
}

bool flag_set(const struct flag *flag, const char *value, struct text *why)
{
    return flag->read == NULL || flag->read(value, flag->field, why) ||
           text_fail(why, "--%s: %s", flag->name, why->chars);
}

static bool read_variable(struct command_line *line, size_t index, struct text *why)
{
    const struct flag *flag = &line->flags[index];
    if (line->variable_prefix == NULL || flag->variable == VARIABLE_NONE) {
        return true;
    }
    struct phrase name = flag_variable_name(line->variable_prefix, flag);
    const char *value = parse_env(name.chars);
    if (value == NULL) {
        return true;
    }
    if (flag->variable == VARIABLE_TRIMMED) {
        /* A copy is trimmed, because child processes inherit the variable. */
        struct span trimmed = span_trimmed(value, strlen(value));
        value = strndup(trimmed.chars, trimmed.length);
    }
    if (value == NULL) {
        return text_fail(why, "out of memory");
    }
    line->values[index] = value;
    line->from_variable[index] = true;
    return flag->read == NULL || flag->read(value, flag->field, why) ||
           text_fail(why, "%s: %s", name.chars, why->chars);
}

bool flags_read(struct command_line *line, struct text *why)
{
    bool ok = true;
    for (size_t i = 0; i < line->flag_count && ok; i++) {
        if (line->values[i] == NULL) {
            ok = read_variable(line, i, why);
        } else if (!line->flags[i].repeatable) {
            ok = flag_set(&line->flags[i], line->values[i], why);
        }
    }
    return ok;
}

bool flag_read_bool(const char *value, void *field, struct text *why)
{
    return parse_bool(value, field, why);
}

bool flag_read_string(const char *value, void *field, struct text *why)
{
    (void)why;
    *(const char **)field = value;
    return true;
}

bool flag_read_duration(const char *value, void *field, struct text *why)
{
    return parse_duration(value, field, why);
}

bool flag_read_positive_duration(const char *value, void *field, struct text *why)
{
    return parse_duration(value, field, why) &&
           (*(uint32_t *)field > 0 || text_fail(why, "give a time above 0"));
}

/* ---- Help ---- */

void flags_print_help(const struct flag *flags, size_t count, int width)
{
    for (const struct flag *flag = flags; flag < flags + count; flag++) {
        if (flag->heading != NULL) {
            printf("\n%s:\n", flag->heading);
        }
        if (flag->help != NULL) {
            printf("  %-*s  %s\n", width,
                   PHRASE("%s--%s%s%s", flag->letter != 0 ? PHRASE("-%c, ", flag->letter) : "",
                          flag->name, needs_value(flag) ? " " : "",
                          flag->value != NULL ? flag->value : ""),
                   flag->help);
        }
    }
}
