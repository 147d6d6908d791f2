/* Shared by the halves of `storectl doctor`: the checks of the store, and those of this machine. */
#pragma once

#include "storectl/view.h"

enum check_result {
    CHECK_OK,
    CHECK_NOTE, /* Neither good nor bad. */
    CHECK_WARNING,
    CHECK_FAILURE
};

struct doctor {
    struct cli *cli;
    uint32_t clients; /* How many the store should have room for. */
    json_t *checks;
    enum exit_status status;
};

/* `advice` says what to change, and may be empty. */
void doctor_report(struct doctor *doctor, const char *check, enum check_result result,
                   const char *advice, const char *format, ...) PRINTF_LIKE(5, 6);

/* It forks, so it must come before anything that may start a thread. */
void doctor_check_machine(struct doctor *doctor);

void doctor_check_store(struct doctor *doctor);
