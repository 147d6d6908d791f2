#include "storectl/flags.h"

#include <assert.h>
#include <stdio.h>

#include "base/parse.h"

struct flag {
    const char *name;
    const char *argument; /* NULL for a switch, which sets a bool. */
    bool (*read)(const char *value, void *field, struct text *why);
    size_t offset;
    const char *commands; /* That take it, as "one, two". NULL for all. */
    const char *help;
};

static bool read_string(const char *value, void *field, struct text *why)
{
    (void)why;
    *(const char **)field = value;
    return true;
}

static bool read_timeout(const char *value, void *field, struct text *why)
{
    OWNER(field, struct invocation, timeout_ms)->has_timeout = true;
    return parse_duration(value, field, why);
}

static bool read_period(const char *value, void *field, struct text *why)
{
    return parse_duration(value, field, why) &&
           (*(uint32_t *)field > 0 || text_fail(why, "give a time above 0"));
}

#define AT(field) offsetof(struct invocation, field)
#define VIEWS "status, jobs, members, groups, keys, stragglers, bringup"

static const struct flag FLAGS[] = {
    {"--addr", "ADDR,...", read_string, AT(addr), NULL,
     "[tls://]HOST:PORT or unix:PATH (MUSTER_ADDR, else 127.0.0.1:29600 and your launchers)"},
    {"--job", "JOB", read_string, AT(job), NULL,
     "the job to use (for keys: MUSTER_JOB, else the scheduler's job)"},
    {"--token-file", "FILE", read_string, AT(token_file), NULL,
     "a token, or the store's secret (MUSTER_TOKEN, else MUSTER_TOKEN_FILE)"},
    {"--timeout", "TIME", read_timeout, AT(timeout_ms), NULL,
     "wait this long for the store, a key or other callers"},
    {"--json", NULL, NULL, AT(json), NULL, "print JSON; with --watch or --follow, a value a line"},
    {"--watch", NULL, NULL, AT(watch), VIEWS, "show it again and again"},
    {"--interval", "TIME", read_period, AT(interval_ms), VIEWS, "the pause of --watch (1s)"},
    {"--follow", NULL, NULL, AT(follow), "events", "go on printing new events"},
    {"--prefix", "TEXT", read_string, AT(prefix), "keys", "only keys that start with this"},
    {"--ranks", "LIST", read_string, AT(ranks), "stacks", "only these ranks, such as 3,6-9"},
    {"--all", NULL, NULL, AT(all), "stacks", "every stack and frame, not what fits a screen"},
    {"--for", "TIME", read_period, AT(hold_ms), "hold", "release it by itself after this (1h)"},
    {"--rank", "N", read_string, AT(rank), "evict", "name the client by one of its ranks"},
    {"--reason", "TEXT", read_string, AT(reason), "abort, evict, hold, release",
     "why, for the job's errors and events"},
    {"--force", NULL, NULL, AT(force), "rm, restore", "go ahead, though it ends running jobs"},
    {"--data-dir", "DIR", read_string, AT(data_dir), "salvage",
     "a folder that musterd refuses, to save as the backup FILE"},
    {"--raw", NULL, NULL, AT(raw), "get", "print the exact bytes, with no newline"},
    {"--read-only", NULL, NULL, AT(read_only), "token", "one that can look but not change"},
    {"--expires", "TIME", read_string, AT(expires), "token", "one that ends after this long"},
    {"--help", NULL, NULL, AT(help), NULL, "print this text"},
    {"--version", NULL, NULL, AT(version), NULL, "print the version"},
};

static_assert(LENGTH(FLAGS) <= 64, "invocation.flags_given has a bit for each");

static bool goes_with(const struct flag *flag, const char *command)
{
    return flag->commands == NULL ||
           strstr(PHRASE(" %s,", flag->commands), PHRASE(" %s,", command)) != NULL;
}

void flags_print_help(const char *command)
{
    for (const struct flag *flag = FLAGS; flag < FLAGS + LENGTH(FLAGS); flag++) {
        if (command != NULL && !goes_with(flag, command)) {
            continue;
        }
        printf("  %-24s  ", PHRASE("%s %s", flag->name, wire_string(flag->argument)));
        if (command == NULL && flag->commands != NULL) {
            printf("%s: ", strcmp(flag->commands, VIEWS) == 0 ? "views" : flag->commands);
        }
        puts(flag->help);
    }
}

static const struct flag *find_flag(const char *word, size_t length)
{
    for (const struct flag *flag = FLAGS; flag < FLAGS + LENGTH(FLAGS); flag++) {
        if (strlen(flag->name) == length && memcmp(flag->name, word, length) == 0) {
            return flag;
        }
    }
    return NULL;
}

/* A value comes after "=", or else is the next word. */
static enum exit_status read_flag(char ***word, struct invocation *invocation)
{
    const char *typed = strcmp(**word, "-h") == 0 ? "--help" : **word;
    const char *equals = strchrnul(typed, '=');
    const struct flag *flag = find_flag(typed, (size_t)(equals - typed));
    if (flag == NULL) {
        return complain(EXIT_USAGE,
                        "unknown flag %s; put -- before a key or value that starts with a dash",
                        QUOTED_BYTES(typed, (size_t)(equals - typed)));
    }
    invocation->flags_given |= UINT64_C(1) << (flag - FLAGS);
    void *field = (char *)invocation + flag->offset;
    if (flag->argument == NULL) {
        *(bool *)field = true;
        return *equals == '\0' ? EXIT_OK : complain(EXIT_USAGE, "%s takes no value", flag->name);
    }
    const char *value = *equals == '=' ? equals + 1 : *++*word;
    if (value == NULL) {
        return complain(EXIT_USAGE, "%s needs a value", flag->name);
    }
    struct text why;
    return flag->read(value, field, &why) ? EXIT_OK
                                          : complain(EXIT_USAGE, "%s: %s", flag->name, why.chars);
}

/* getopt() would take the amount in `add KEY -5` for a flag. */
static bool is_flag(const char *word)
{
    return word[0] == '-' && word[1] != '\0' && (word[1] < '0' || word[1] > '9');
}

enum exit_status flags_read(char **words, struct invocation *invocation)
{
    invocation->arguments = words;
    bool flags_ended = false;
    enum exit_status status = EXIT_OK;
    for (char **word = words; status == EXIT_OK && *word != NULL; word++) {
        if (!flags_ended && strcmp(*word, "--") == 0) {
            flags_ended = true;
        } else if (!flags_ended && is_flag(*word)) {
            status = read_flag(&word, invocation);
        } else {
            words[invocation->argument_count++] = *word;
        }
    }
    return status;
}

enum exit_status flags_check(const struct invocation *invocation, const char *command)
{
    for (size_t i = 0; i < LENGTH(FLAGS); i++) {
        if ((invocation->flags_given >> i & 1) != 0 && !goes_with(&FLAGS[i], command)) {
            return complain(EXIT_USAGE, "%s does not go with %s; it is for %s", FLAGS[i].name,
                            command, FLAGS[i].commands);
        }
    }
    return EXIT_OK;
}
