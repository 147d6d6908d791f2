/* storectl: reads the command line and runs one command from the table. */
#include <ctype.h>
#include <locale.h>
#include <stdio.h>

#include "storectl/command.h"
#include "storectl/flags.h"

static enum exit_status run_help(struct invocation *invocation);

static const struct command COMMAND_HELP = {
    .name = "help",
    .usage = "[COMMAND]",
    .summary = "describe one command and its flags, or list all",
    .most_arguments = 1,
    .run = run_help,
};

/* A row without a command is a heading of the help, from which completion and manual are made. */
static const struct {
    const struct command *command;
    const char *heading;
} COMMANDS[] = {
    {.heading = "Views"},
    {.command = &COMMAND_STATUS},
    {.command = &COMMAND_JOBS},
    {.command = &COMMAND_MEMBERS},
    {.command = &COMMAND_GROUPS},
    {.command = &COMMAND_KEYS},
    {.command = &COMMAND_STRAGGLERS},
    {.command = &COMMAND_BRINGUP},
    {.heading = "Finding out more"},
    {.command = &COMMAND_STACKS},
    {.command = &COMMAND_LINKS},
    {.command = &COMMAND_EVENTS},
    {.command = &COMMAND_MESH},
    {.command = &COMMAND_DOCTOR},
    {.command = &COMMAND_HELP},
    {.heading = "Acting on a job"},
    {.command = &COMMAND_HOLD},
    {.command = &COMMAND_RELEASE},
    {.command = &COMMAND_EVICT},
    {.command = &COMMAND_ABORT},
    {.command = &COMMAND_RM},
    {.heading = "The store itself"},
    {.command = &COMMAND_TOKEN},
    {.command = &COMMAND_BACKUP},
    {.command = &COMMAND_RESTORE},
    {.command = &COMMAND_SALVAGE},
    {.heading = "A job's keys, for scripts"},
    {.command = &COMMAND_SET},
    {.command = &COMMAND_GET},
    {.command = &COMMAND_ADD},
    {.command = &COMMAND_DEL},
    {.command = &COMMAND_LIST},
    {.command = &COMMAND_WAIT},
    {.command = &COMMAND_BARRIER},
};

static void print_help(void)
{
    puts("Usage: storectl [FLAG]... COMMAND [ARGUMENT]...\n"
         "Shows why a job of a Muster store is stuck, acts on it, and works with its keys.");
    for (size_t i = 0; i < LENGTH(COMMANDS); i++) {
        const struct command *command = COMMANDS[i].command;
        if (command == NULL) {
            printf("\n%s:\n", COMMANDS[i].heading);
        } else {
            printf("  %-24s  %s\n", PHRASE("%s %s", command->name, command->usage),
                   command->summary);
        }
    }
    puts("\nFlags, anywhere before a lone --:");
    flags_print_help(NULL);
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

/* NULL, having complained, if there is none. */
static const struct command *find_command(const char *name)
{
    for (size_t i = 0; i < LENGTH(COMMANDS); i++) {
        if (COMMANDS[i].command != NULL && strcmp(COMMANDS[i].command->name, name) == 0) {
            return COMMANDS[i].command;
        }
    }
    complain(EXIT_USAGE, "unknown command %s", QUOTED(name));
    return NULL;
}

static struct phrase phrase_usage(const struct command *command)
{
    return phrase_of("storectl %s%s%s%s", command->name, command->needs_job ? " --job JOB" : "",
                     command->usage[0] != '\0' ? " " : "", command->usage);
}

/* Of the command that is the first argument, if there is one. */
static enum exit_status run_help(struct invocation *invocation)
{
    if (invocation->argument_count == 0) {
        print_help();
        return EXIT_OK;
    }
    const struct command *command = find_command(invocation->arguments[0]);
    if (command == NULL) {
        return EXIT_USAGE;
    }
    printf("Usage: %s [FLAG]...\n%c%s.\n\nFlags:\n", phrase_usage(command).chars,
           toupper((unsigned char)command->summary[0]), command->summary + 1);
    flags_print_help(command->name);
    puts("\nA TIME is seconds, or has a unit: 500ms, 30s, 10m, 1h.");
    return EXIT_OK;
}

static enum exit_status run(struct invocation *invocation)
{
    if (invocation->argument_count == 0) {
        return complain(EXIT_USAGE, "give a command, such as `status`");
    }
    const char *name = *invocation->arguments++;
    invocation->argument_count--;
    const struct command *command = find_command(name);
    if (command == NULL) {
        return EXIT_USAGE;
    }
    if (invocation->argument_count < command->least_arguments ||
        invocation->argument_count > command->most_arguments) {
        return complain(EXIT_USAGE, "usage: %s", phrase_usage(command).chars);
    }
    if (flags_check(invocation, name) != EXIT_OK) {
        return EXIT_USAGE;
    }
    if (command == &COMMAND_HELP) {
        return run_help(invocation); /* A bad variable must not keep anybody from it. */
    }
    muster_error error;
    if (environment_read(&invocation->environment, &error) != MUSTER_OK) {
        return complain(EXIT_USAGE, "%s", error.message);
    }
    if (invocation->token_file != NULL) {
        invocation->environment.credentials.token = NULL;
        invocation->environment.credentials.token_file = invocation->token_file;
    }
    invocation->discovers = invocation->addr == NULL && invocation->environment.addr == NULL;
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
    setlocale(LC_CTYPE, "C.UTF-8"); /* For the widths of names. */
    enum exit_status status = flags_read(argv + MIN(argc, 1), &invocation);
    if (status == EXIT_OK && invocation.help) {
        status = run_help(&invocation);
    } else if (status == EXIT_OK && invocation.version) {
        puts("storectl " MUSTER_VERSION);
    } else if (status == EXIT_OK) {
        status = run(&invocation);
    }
    invocation_close(&invocation);
    if (fflush(stdout) != 0 || ferror(stdout) != 0) {
        return (int)complain(EXIT_FAILED, "cannot write the output");
    }
    return (int)status;
}
