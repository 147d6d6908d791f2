/* `storectl doctor`: checks what a job on this machine would need, and says what to change. */
#include "storectl/commands/doctor.h"

#include <stdio.h>

#include "base/parse.h"
#include "storectl/command.h"

enum {
    DEFAULT_CLIENTS = 1024
};

static const struct {
    const char *name;
    enum colour colour;
} RESULTS[] = {
    [CHECK_OK] = {"ok", GREEN},
    [CHECK_NOTE] = {"note", PLAIN},
    [CHECK_WARNING] = {"warning", YELLOW},
    [CHECK_FAILURE] = {"failure", RED},
};

/* Text is printed line by line, since a check can take seconds. */
void doctor_report(struct doctor *doctor, const char *check, enum check_result result,
                   const char *advice, const char *format, ...)
{
    struct text text = {0};
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    if (result == CHECK_FAILURE && doctor->status == EXIT_OK) {
        doctor->status = EXIT_FAILED;
    }
    if (doctor->cli->json) {
        json_t *row = json_pack("{ss ss so so}", "check", check, "result", RESULTS[result].name,
                                "message", json_of_bytes(text.chars, text.length), "advice",
                                json_of_bytes(advice, strlen(advice)));
        if (json_array_append_new(doctor->checks, row) != 0) {
            doctor->status = print_error(EXIT_FAILED, "out of memory");
        }
        return;
    }
    screen_print(RESULTS[result].colour, "%-7s", RESULTS[result].name);
    screen_print(PLAIN, "  %-11s  %s%s%s", check, text.chars, advice[0] != '\0' ? "; " : "",
                 advice);
    putchar('\n');
    fflush(stdout);
}

static enum exit_status run_doctor(struct cli *cli)
{
    int64_t clients = DEFAULT_CLIENTS;
    struct text why;
    if (cli->argument_count > 0 &&
        !parse_integer(cli->arguments[0], 1, INT32_MAX, &clients, &why)) {
        return print_error(EXIT_USAGE, "the number of clients %s", why.chars);
    }
    struct doctor doctor = {cli, (uint32_t)clients, json_array(), EXIT_OK};
    doctor_check_machine(&doctor);
    doctor_check_store(&doctor);
    enum exit_status printed =
        cli->json ? json_print(json_pack("{sO}", "checks", doctor.checks)) : EXIT_OK;
    json_decref(doctor.checks);
    return printed != EXIT_OK ? printed : doctor.status;
}

const struct subcommand COMMAND_DOCTOR = {
    .name = "doctor",
    .usage = "[CLIENTS]",
    .summary = "check this machine, and the store for so many clients (1024)",
    .most_arguments = 1,
    .run = run_doctor,
};
