/* storectl: reads the command line and runs one command from the table. */
#include <assert.h>
#include <ctype.h>
#include <locale.h>
#include <stdio.h>

#include "storectl/command.h"

enum {
    HELP_WIDTH = 24
};

static struct cli this_run;
static bool wants_help, wants_version;

static bool read_timeout(const char *value, void *field, struct text *why)
{
    this_run.has_timeout = true;
    return flag_read_duration(value, field, why);
}

static const struct flag COMMON_FLAGS[] = {
    {"addr", "ADDR,...", flag_read_string, &this_run.addr,
     .help =
         "[tls://]HOST:PORT or unix:PATH (MUSTER_ADDR, else 127.0.0.1:29600 and your launchers)"},
    {"job", "JOB", flag_read_string, &this_run.job,
     .help = "the job to use (for keys: MUSTER_JOB, else the scheduler's job)"},
    {"token-file", "FILE", flag_read_string, &this_run.token_file,
     .help = "a token, or the store's secret (MUSTER_TOKEN, else MUSTER_TOKEN_FILE)"},
    {"timeout", "TIME", read_timeout, &this_run.timeout_ms,
     .help = "wait this long for the store, a key or other callers"},
    {"json", NULL, flag_read_bool, &this_run.json,
     .help = "print JSON; with --watch or --follow, a value a line"},
    {"help", NULL, flag_read_bool, &wants_help, .help = "print this text"},
    {"version", NULL, flag_read_bool, &wants_version, .help = "print the version"},
};

/* A flag may come before its command, so the parser is given those of all commands. */
static struct flag all_flags[MOST_FLAGS];
static struct command_line line = {"storectl", SYNTAX_PERMUTED, .flags = all_flags};

#define HEADING_ROW(text) {.heading = (text)},
#define COMMAND_ROW(NAME) {.command = &COMMAND_##NAME},
static const struct {
    const struct subcommand *command; /* NULL in a heading of the help. */
    const char *heading;
} COMMANDS[] = {ALL_COMMANDS(HEADING_ROW, COMMAND_ROW)};

/* ---- Flags ---- */

/* Returns the command's flag at `index`, or NULL past its last one. A heading has none. */
static const struct flag *flag_at(const struct subcommand *command, size_t index)
{
    return command != NULL && index < MOST_COMMAND_FLAGS ? command->flags[index] : NULL;
}

static const struct flag *find_flag(const struct subcommand *command, const char *name)
{
    const struct flag *flag = NULL;
    for (size_t i = 0; (flag = flag_at(command, i)) != NULL; i++) {
        if (strcmp(flag->name, name) == 0) {
            break;
        }
    }
    return flag;
}

/* Lists the commands that take the flag, as in "rm, restore". */
static struct phrase commands_with(const char *flag_name)
{
    struct text names = {0};
    for (size_t i = 0; i < LENGTH(COMMANDS); i++) {
        if (find_flag(COMMANDS[i].command, flag_name) != NULL) {
            text_add(&names, "%s%s", names.length > 0 ? ", " : "", COMMANDS[i].command->name);
        }
    }
    return phrase_of("%s", names.chars);
}

static void collect_flags(void)
{
    memcpy(all_flags, COMMON_FLAGS, sizeof COMMON_FLAGS);
    line.flag_count = LENGTH(COMMON_FLAGS);
    for (size_t i = 0; i < LENGTH(COMMANDS); i++) {
        const struct flag *flag = NULL;
        for (size_t j = 0; (flag = flag_at(COMMANDS[i].command, j)) != NULL; j++) {
            const struct flag *known = flags_find(&line, flag->name);
            if (known == NULL) {
                assert(line.flag_count < MOST_FLAGS);
                all_flags[line.flag_count++] = *flag;
            }
            assert(known == NULL || (known->value == NULL) == (flag->value == NULL));
        }
    }
}

/* Reads the flags after the common ones. Another command's flag is a usage error. */
static bool read_command_flags(const struct subcommand *command, struct text *why)
{
    for (size_t i = LENGTH(COMMON_FLAGS); i < line.flag_count; i++) {
        if (line.values[i] == NULL) {
            continue;
        }
        const char *name = all_flags[i].name;
        const struct flag *flag = find_flag(command, name);
        if (flag == NULL) {
            return text_fail(why, "--%s does not go with %s; it is for %s", name, command->name,
                             commands_with(name).chars);
        }
        if (!flag_set(flag, line.values[i], why)) {
            return false;
        }
    }
    return true;
}

/* ---- Help ---- */

static void print_help(void)
{
    puts("Usage: storectl [FLAG]... COMMAND [ARGUMENT]...\n"
         "Shows why a job of a Muster store is stuck, acts on it, and works with its keys.");
    for (size_t i = 0; i < LENGTH(COMMANDS); i++) {
        const struct subcommand *command = COMMANDS[i].command;
        if (command == NULL) {
            printf("\n%s:\n", COMMANDS[i].heading);
        } else {
            printf("  %-*s  %s\n", HELP_WIDTH, PHRASE("%s %s", command->name, command->usage),
                   command->summary);
        }
    }
    puts("\nFlags, anywhere before a lone --:");
    flags_print_help(COMMON_FLAGS, LENGTH(COMMON_FLAGS), HELP_WIDTH);
    for (size_t i = LENGTH(COMMON_FLAGS); i < line.flag_count; i++) {
        struct flag flag = all_flags[i];
        struct phrase commands = commands_with(flag.name);
        bool of_views = strcmp(commands.chars, commands_with("watch").chars) == 0;
        struct phrase help = phrase_of("%s: %s", of_views ? "views" : commands.chars, flag.help);
        flag.help = help.chars;
        flags_print_help(&flag, 1, HELP_WIDTH);
    }
    puts("\nA TIME is seconds, or has a unit: 500ms, 30s, 10m, 1h.\n"
         "MUSTER_TLS_CA, MUSTER_TLS_CERT and MUSTER_TLS_KEY serve a tls:// address.\n"
         "\nExit status:\n"
         "  0  done\n"
         "  1  refused, or a check failed\n"
         "  2  wrong usage\n"
         "  3  no such job, host or key, or the wait timed out\n"
         "  4  no store answered\n"
         "  5  the store does not accept the token or certificate\n"
         "  6  only standbys answered");
}

/* Prints an error and returns NULL if there is no such command. */
static const struct subcommand *find_command(const char *name)
{
    for (size_t i = 0; i < LENGTH(COMMANDS); i++) {
        if (COMMANDS[i].command != NULL && strcmp(COMMANDS[i].command->name, name) == 0) {
            return COMMANDS[i].command;
        }
    }
    print_error(EXIT_USAGE, "unknown command %s", QUOTED(name));
    return NULL;
}

static struct phrase phrase_usage(const struct subcommand *command)
{
    return phrase_of("storectl %s%s%s%s", command->name, command->needs_job ? " --job JOB" : "",
                     command->usage[0] != '\0' ? " " : "", command->usage);
}

/* Describes the command that the first argument names, or all of them without one. */
static enum exit_status run_help(struct cli *cli)
{
    if (cli->argument_count == 0) {
        print_help();
        return EXIT_OK;
    }
    const struct subcommand *command = find_command(cli->arguments[0]);
    if (command == NULL) {
        return EXIT_USAGE;
    }
    printf("Usage: %s [FLAG]...\n%c%s.\n\nFlags:\n", phrase_usage(command).chars,
           toupper((unsigned char)command->summary[0]), command->summary + 1);
    for (size_t i = 0; flag_at(command, i) != NULL; i++) {
        flags_print_help(command->flags[i], 1, HELP_WIDTH);
    }
    flags_print_help(COMMON_FLAGS, LENGTH(COMMON_FLAGS), HELP_WIDTH);
    puts("\nA TIME is seconds, or has a unit: 500ms, 30s, 10m, 1h.");
    return EXIT_OK;
}

const struct subcommand COMMAND_HELP = {
    .name = "help",
    .usage = "[COMMAND]",
    .summary = "describe one command and its flags, or list all",
    .most_arguments = 1,
    .run = run_help,
};

/* ---- Running a command ---- */

static enum exit_status run_command(struct cli *cli)
{
    if (cli->argument_count == 0) {
        return print_error(EXIT_USAGE, "give a command, such as `status`");
    }
    const char *name = *cli->arguments++;
    cli->argument_count--;
    const struct subcommand *command = find_command(name);
    if (command == NULL) {
        return EXIT_USAGE;
    }
    if (cli->argument_count < command->least_arguments ||
        cli->argument_count > command->most_arguments) {
        return print_error(EXIT_USAGE, "usage: %s", phrase_usage(command).chars);
    }
    struct text why;
    if (!read_command_flags(command, &why)) {
        return print_error(EXIT_USAGE, "%s", why.chars);
    }
    if (command == &COMMAND_HELP) {
        return run_help(cli); /* A bad variable must not block the help. */
    }
    muster_error error;
    if (environment_read(&cli->environment, &error) != MUSTER_OK) {
        return print_error(EXIT_USAGE, "%s", error.message);
    }
    if (cli->token_file != NULL) {
        cli->environment.credentials.token = NULL;
        cli->environment.credentials.token_file = cli->token_file;
    }
    cli->discovers = cli->addr == NULL && cli->environment.addr == NULL;
    if (cli->addr == NULL) {
        cli->addr = cli->environment.addr != NULL ? cli->environment.addr : "127.0.0.1";
    }
    if (cli->job == NULL) {
        cli->job = command->needs_job ? cli->environment.job : "";
    }
    if (command->needs_job && cli->job[0] == '\0') {
        return print_error(EXIT_USAGE, "keys belong to a job; pass --job or set MUSTER_JOB");
    }
    return command->run(cli);
}

static enum exit_status run(char **argv)
{
    struct text why;
    collect_flags();
    bool ok = flags_parse(&line, argv, &why);
    for (size_t i = 0; i < LENGTH(COMMON_FLAGS) && ok; i++) {
        ok = line.values[i] == NULL || flag_set(&COMMON_FLAGS[i], line.values[i], &why);
    }
    if (!ok) {
        return print_error(EXIT_USAGE, "%s", why.chars);
    }
    this_run.arguments = line.operands;
    this_run.argument_count = line.operand_count;
    if (wants_help) {
        return run_help(&this_run);
    }
    if (wants_version) {
        puts("storectl " MUSTER_VERSION);
        return EXIT_OK;
    }
    return run_command(&this_run);
}

int main(int argc, char **argv)
{
    (void)argc;
    setlocale(LC_CTYPE, "C.UTF-8"); /* For the widths of names. */
    enum exit_status status = run(argv);
    cli_disconnect(&this_run);
    if (fflush(stdout) != 0 || ferror(stdout) != 0) {
        return (int)print_error(EXIT_FAILED, "cannot write the output");
    }
    return (int)status;
}
