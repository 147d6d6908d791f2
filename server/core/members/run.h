/*
 * A run is a job's generations from its start to its final verdict. A launcher that knows its run
 * joins that run or none, so it always learns how its job ended, and never repeats it.
 */
#pragma once

#include "server/core/members/generation.h"

/* How the previous run ended, for launchers that were out of touch at the time. */
struct run_result {
    uint64_t run; /* 0 if there was none. */
    Wire__Notice__Verdict verdict;
    uint32_t exit_code;
};

/* Returns whether the job's run goes on: its generation is running, or a restart is under way. */
bool run_is_open(const struct job *job);

/* Puts `next` into the run of the job's last generation, or begins a new one. */
void run_continue(struct job *job, struct generation *next);

/*
 * Returns whether the participant's own run is over. If so, sets `answer` to say how, or to NULL if
 * out of memory.
 */
bool run_has_ended(const struct job *job, struct participant *participant, struct outcome **answer);

/* Answers the waiting launchers with the final verdict of the job's last generation. */
void run_answer_wait_list(struct job *job);
