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
} FINDINGS[] = {
    [FINDING_OK] = {"ok", GREEN},
    [FINDING_NOTE] = {"note", PLAIN},
    [FINDING_WARNING] = {"warning", YELLOW},
    [FINDING_FAILURE] = {"failure", RED},
};

/* Text comes line by line, since a check can take seconds. */
void doctor_report(struct doctor *doctor, const char *check, enum finding finding,
                   const char *advice, const char *format, ...)
{
    struct text text = {0};
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    if (finding == FINDING_FAILURE && doctor->status == EXIT_OK) {
        doctor->status = EXIT_FAILED;
    }
    if (doctor->invocation->json) {
        json_t *row = json_pack("{ss ss so so}", "check", check, "result", FINDINGS[finding].name,
                                "message", json_of_bytes(text.chars, text.length), "advice",
                                json_of_bytes(advice, strlen(advice)));
        if (json_array_append_new(doctor->findings, row) != 0) {
            doctor->status = complain(EXIT_FAILED, "out of memory");
        }
        return;
    }
    screen_print(FINDINGS[finding].colour, "%-7s", FINDINGS[finding].name);
    screen_print(PLAIN, "  %-11s  %s%s%s", check, text.chars, advice[0] != '\0' ? "; " : "",
                 advice);
    putchar('\n');
    fflush(stdout);
}

static enum exit_status run_doctor(struct invocation *invocation)
{
    int64_t clients = DEFAULT_CLIENTS;
    struct text why;
    if (invocation->argument_count > 0 &&
        !parse_integer(invocation->arguments[0], 1, INT32_MAX, &clients, &why)) {
        return complain(EXIT_USAGE, "the number of clients %s", why.chars);
    }
    struct doctor doctor = {invocation, (uint32_t)clients, json_array(), EXIT_OK};
    doctor_check_machine(&doctor);
    doctor_check_store(&doctor);
    enum exit_status printed =
        invocation->json ? json_print(json_pack("{sO}", "checks", doctor.findings)) : EXIT_OK;
    json_decref(doctor.findings);
    return printed != EXIT_OK ? printed : doctor.status;
}

const struct command COMMAND_DOCTOR = {
    .name = "doctor",
    .usage = "[CLIENTS]",
    .summary = "check this machine, and the store for so many clients (1024)",
    .most_arguments = 1,
    .run = run_doctor,
};
