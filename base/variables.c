/* Finds quotes, comments and other shell syntax left in environment variables. */
#include "base/variables.h"

#include <ctype.h>
#include <unistd.h>

#include "base/parse.h"

static bool starts_with_quote(struct span value)
{
    static const char *const QUOTES[] = {"\"", "'", "`", "\u2018", "\u201c", "\u201e"};
    for (size_t i = 0; i < LENGTH(QUOTES); i++) {
        if (span_skip(&value, QUOTES[i])) {
            return true;
        }
    }
    return false;
}

/* What a shell would have taken out of the value, with the remedy; or NULL. */
static const char *find_shell_syntax(struct span value, bool is_token)
{
    if (starts_with_quote(value)) {
        return "starts with a quote that no shell has removed; write the value without quotes";
    }
    for (size_t i = 0; i < value.length; i++) {
        const char *at = value.chars + i;
        if (*at == '#' && (i == 0 || at[-1] == ' ' || at[-1] == '\t')) {
            return "ends in a # comment that no shell has removed; give that a line of its own";
        }
        /* A random token may well have a $ inside, or start with a ~. */
        if (*at == '$' && (i == 0 || !is_token) &&
            (isalpha((unsigned char)at[1]) != 0 || at[1] == '_' || at[1] == '{' || at[1] == '(')) {
            return "has a $ that no shell has expanded; write out what it stands for";
        }
    }
    span_skip(&value, "unix:");
    return !is_token && span_skip(&value, "~")
               ? "has a ~ that no shell has expanded; write the full path"
               : NULL;
}

bool variables_check(const char *prefix, const char *exempt, struct text *why)
{
    for (char **entry = environ; entry != NULL && *entry != NULL; entry++) {
        const char *equals = strchr(*entry, '=');
        if (equals == NULL || strncmp(*entry, prefix, strlen(prefix)) != 0) {
            continue;
        }
        struct phrase name = phrase_escaped(*entry, (size_t)(equals - *entry), "");
        const char *fault = find_shell_syntax(span_trimmed(equals + 1, strlen(equals + 1)),
                                              strcmp(name.chars, "MUSTER_TOKEN") == 0);
        if (fault != NULL && (exempt == NULL || strcmp(name.chars, exempt) != 0)) {
            return text_fail(why, "%s %s", name.chars, fault);
        }
    }
    return true;
}
