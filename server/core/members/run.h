/*
 * A run is a job's generations from its start to its final verdict. A launcher that knows which run
 * it is of joins that one or none, so it always learns how its job ended, and never repeats it.
 */
#pragma once

#include "server/core/members/generation.h"

/* Of the run before the current one, for launchers that were out of touch when it ended. */
struct ending {
    uint64_t run; /* 0 if there was none. */
    Wire__Notice__Verdict verdict;
    uint32_t exit_code;
};

/* Returns whether the job's run goes on: its generation is running, or a restart is under way. */
bool run_is_open(const struct job *job);

/* Puts `next` into the run of the job's last generation, or begins a new one. */
void run_continue(struct job *job, struct generation *next);

/* Whether the claim's own run is over. If so, `answer` tells how, or is NULL without memory. */
bool run_has_ended(const struct job *job, struct claim *claim, struct outcome **answer);

/* The job's last generation has its final verdict, which answers the launchers that wait. */
void run_dismiss_lobby(struct job *job);
