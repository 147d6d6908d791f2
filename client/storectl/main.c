/* storectl: reads the command line and runs one command from the table. */
#include <stdio.h>

#include "base/parse.h"
#include "storectl/invocation.h"

static const struct command *const COMMANDS[] = {
    &COMMAND_STATUS, &COMMAND_SET,  &COMMAND_GET,     &COMMAND_ADD,  &COMMAND_DEL,
    &COMMAND_LIST,   &COMMAND_WAIT, &COMMAND_BARRIER, &COMMAND_MESH,
};

static void print_help(void)
{
    puts("Usage: storectl [FLAG]... COMMAND [ARGUMENT]...\n"
         "Inspects a Muster store, and works with its jobs' keys.\n\nCommands:");
    for (size_t i = 0; i < LENGTH(COMMANDS); i++) {
        printf("  %-22s %s\n", PHRASE("%s %s", COMMANDS[i]->name, COMMANDS[i]->usage),
               COMMANDS[i]->summary);
    }
    puts("\nFlags, anywhere before a lone --:\n"
         "  --addr ADDR,...        HOST:PORT or unix:PATH (MUSTER_ADDR, else 127.0.0.1:29600)\n"
         "  --job JOB              whose keys to use (MUSTER_JOB, else the scheduler's job)\n"
         "  --timeout TIME         wait this long for the store, a key or other callers\n"
         "  --json                 print JSON\n"
         "  --raw                  print a value's exact bytes, with no newline\n"
         "  --help, --version\n\n"
         "Exit status: 0 done, 1 refused, 2 wrong usage, 3 not found or timed out, 4 no store.");
}

/* Takes the flag's value from after its "=", or else from the next word. */
static bool take_value(const char *flag, char ***word, const char **value)
{
    size_t length = strlen(flag);
    const char *rest = **word + length;
    if (strncmp(**word, flag, length) != 0 || (*rest != '\0' && *rest != '=')) {
        return false;
    }
    *value = *rest == '=' ? rest + 1 : (*word)[1];
    *word += *rest == '\0' && *value != NULL ? 1 : 0;
    return true;
}

/* getopt() would take the amount in `add KEY -5` for a flag. */
static bool is_flag(const char *word)
{
    return word[0] == '-' && word[1] != '\0' && (word[1] < '0' || word[1] > '9');
}

enum {
    GO_ON = -1
};

static int read_flag(char ***word, struct invocation *invocation)
{
    const char *flag = **word;
    const char *value = "";
    struct text why;
    if (strcmp(flag, "--help") == 0 || strcmp(flag, "-h") == 0) {
        print_help();
        return EXIT_OK;
    }
    if (strcmp(flag, "--version") == 0) {
        puts("storectl " MUSTER_VERSION);
        return EXIT_OK;
    }
    if (strcmp(flag, "--json") == 0) {
        invocation->json = true;
    } else if (strcmp(flag, "--raw") == 0) {
        invocation->raw = true;
    } else if (take_value("--addr", word, &value)) {
        invocation->addr = value;
    } else if (take_value("--job", word, &value)) {
        invocation->job = value;
    } else if (take_value("--timeout", word, &value)) {
        invocation->has_timeout = true;
        if (value != NULL && !parse_duration(value, &invocation->timeout_ms, &why)) {
            return (int)complain(EXIT_USAGE, "--timeout: %s", why.chars);
        }
    } else {
        return (int)complain(
            EXIT_USAGE, "unknown flag %s; put -- before a key or value that starts with a dash",
            QUOTED(flag));
    }
    return value != NULL ? GO_ON : (int)complain(EXIT_USAGE, "%s needs a value", flag);
}

/* Gathers the other words at the front of `words`. */
static int read_words(char **words, struct invocation *invocation)
{
    invocation->arguments = words;
    bool flags_ended = false;
    for (char **word = words; *word != NULL; word++) {
        int status = GO_ON;
        if (!flags_ended && strcmp(*word, "--") == 0) {
            flags_ended = true;
        } else if (!flags_ended && is_flag(*word)) {
            status = read_flag(&word, invocation);
        } else {
            words[invocation->argument_count++] = *word;
        }
        if (status != GO_ON) {
            return status;
        }
    }
    return GO_ON;
}

static enum exit_status run(struct invocation *invocation)
{
    if (invocation->argument_count == 0) {
        return complain(EXIT_USAGE, "give a command, such as `status`");
    }
    const char *name = *invocation->arguments++;
    invocation->argument_count--;
    const struct command *command = NULL;
    for (size_t i = 0; i < LENGTH(COMMANDS); i++) {
        command = strcmp(COMMANDS[i]->name, name) == 0 ? COMMANDS[i] : command;
    }
    if (command == NULL) {
        return complain(EXIT_USAGE, "unknown command %s", QUOTED(name));
    }
    if (invocation->argument_count < command->least_arguments ||
        invocation->argument_count > command->most_arguments) {
        return complain(EXIT_USAGE, "usage: storectl %s%s %s", name,
                        command->needs_job ? " --job JOB" : "", command->usage);
    }
    muster_error error;
    if (environment_read(&invocation->environment, &error) != MUSTER_OK) {
        return complain(EXIT_USAGE, "%s", error.message);
    }
    if (invocation->addr == NULL) {
        invocation->addr =
            invocation->environment.addr != NULL ? invocation->environment.addr : "127.0.0.1";
    }
    if (invocation->job == NULL) {
        invocation->job = command->needs_job ? invocation->environment.job : "";
    }
    if (command->needs_job && invocation->job[0] == '\0') {
        return complain(EXIT_USAGE, "keys belong to a job; pass --job or set MUSTER_JOB");
    }
    return command->run(invocation);
}

int main(int argc, char **argv)
{
    struct invocation invocation = {0};
    int status = read_words(argv + MIN(argc, 1), &invocation);
    if (status == GO_ON) {
        status = (int)run(&invocation);
    }
    invocation_close(&invocation);
    if (fflush(stdout) != 0 || ferror(stdout) != 0) {
        return (int)complain(EXIT_FAILED, "cannot write the output");
    }
    return status;
}
