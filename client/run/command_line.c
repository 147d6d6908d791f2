/*
 * Splits the command line as torchrun's argparse does. getopt_long() will not do: it takes the next
 * flag for a missing value, and would let Muster's own flags spoil torchrun's abbreviations.
 */
#include "run/command_line.h"

#include <stdlib.h>

static const char DIGITS[] = "0123456789";

/* How well a word names a flag, from worst to best. */
enum match {
    NO_MATCH,
    PREFIX_OF_OWN_FLAG,
    PREFIX_OF_TORCHRUN_FLAG,
    WHOLE_NAME,
};

struct parser {
    char **next;
    const char **values;
    struct text *why;
};

/* `name` has no leading dashes, and may go on with "=VALUE". */
static enum match match_name(const struct flag *flag, const char *name)
{
    size_t length = strcspn(name, "=");
    if (strncmp(name, flag->name, length) != 0 &&
        strncmp(name, flag_with_underscores(flag).chars, length) != 0) {
        return NO_MATCH;
    }
    if (flag->name[length] == '\0') {
        return WHOLE_NAME;
    }
    return flag->own ? PREFIX_OF_OWN_FLAG : PREFIX_OF_TORCHRUN_FLAG;
}

/* Returns how many flags match best, and one of them in `found`. */
static size_t find_by_name(const char *name, const struct flag **found)
{
    enum match best = PREFIX_OF_OWN_FLAG;
    size_t count = 0;
    for (const struct flag *flag = FLAGS; flag < FLAGS + FLAG_COUNT; flag++) {
        enum match match = match_name(flag, name);
        if (match >= best) {
            count = match > best ? 1 : count + 1;
            best = match;
            *found = flag;
        }
    }
    return count;
}

static const struct flag *find_by_letter(char letter)
{
    for (const struct flag *flag = FLAGS; flag < FLAGS + FLAG_COUNT; flag++) {
        if (flag->letter == letter) {
            return flag;
        }
    }
    return NULL;
}

/* "12", "1.5" or ".5". */
static bool is_decimal(const char *string)
{
    const char *end = string + strspn(string, DIGITS);
    if (end[0] == '.' && strspn(end + 1, DIGITS) > 0) {
        end += 1 + strspn(end + 1, DIGITS);
    }
    return *end == '\0';
}

/* Despite its dash, a negative number is no flag, nor is a word with a space that names none. */
static bool looks_like_flag(const char *word)
{
    if (word[0] != '-' || word[1] == '\0') {
        return false;
    }
    const struct flag *flag = NULL;
    bool known =
        word[1] == '-' ? find_by_name(word + 2, &flag) > 0 : find_by_letter(word[1]) != NULL;
    return known || (!is_decimal(word + 1) && strchr(word, ' ') == NULL);
}

/* `attached` is the value that was part of the flag's own word, or NULL. */
static bool take_flag(struct parser *parser, const struct flag *flag, const char *attached)
{
    const char *value = attached;
    if (flag->value == NULL && attached != NULL) {
        return text_fail(parser->why, "--%s takes no value; see muster-run --help", flag->name);
    }
    if (flag->value != NULL && attached == NULL && !flag->value_is_optional) {
        value = *parser->next++;
        if (value == NULL || looks_like_flag(value)) {
            return text_fail(parser->why,
                             "--%s needs a value; check for an empty variable, or write "
                             "--%s=VALUE if the value starts with a dash",
                             flag->name, flag->name);
        }
    }
    if (flag->print != NULL) {
        flag->print();
        exit(EXIT_SUCCESS);
    }
    parser->values[flag - FLAGS] = value != NULL ? value : "1";
    return true;
}

static bool refuse(struct parser *parser, const char *word, const char *cause)
{
    /* Without its value, which may be a token. */
    return text_fail(parser->why, "%s %s; see muster-run --help",
                     QUOTED_BYTES(word, strcspn(word, "=")), cause);
}

static bool take_long_flag(struct parser *parser, const char *word)
{
    const struct flag *flag = NULL;
    size_t count = find_by_name(word + 2, &flag);
    if (count != 1) {
        return refuse(parser, word, count == 0 ? "is not a flag" : "is short for several flags");
    }
    const char *equals = strchr(word, '=');
    return take_flag(parser, flag, equals != NULL ? equals + 1 : NULL);
}

/* As in "-m", "-t3", "-t=3" and "-mt 3". */
static bool take_short_flags(struct parser *parser, const char *word)
{
    for (const char *at = word + 1; *at != '\0'; at++) {
        const struct flag *flag = find_by_letter(*at);
        if (flag == NULL) {
            return refuse(parser, word, "is not a flag");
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

static bool ends_flags(const char *word)
{
    return word != NULL && strcmp(word, "--") == 0;
}

char **command_line_split(char **arguments, const char *values[MOST_FLAGS], struct text *why)
{
    struct parser parser = {arguments, values, why};
    while (*parser.next != NULL && !ends_flags(*parser.next) && looks_like_flag(*parser.next)) {
        const char *word = *parser.next++;
        if (!(word[1] == '-' ? take_long_flag(&parser, word) : take_short_flags(&parser, word))) {
            return NULL;
        }
    }
    /* One "--" is dropped, whether it comes just before the program or just after it. */
    char **words = parser.next;
    if (ends_flags(words[0])) {
        words++;
    } else if (words[0] != NULL && ends_flags(words[1])) {
        words[1] = words[0];
        words++;
    }
    if (words[0] == NULL) {
        text_fail(why, "there is no program to run; see muster-run --help");
        return NULL;
    }
    return words;
}
