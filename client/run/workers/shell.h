/* Reads from /proc how a wrapper script's shell, and the commands that it starts, treat signals. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

bool is_shell(pid_t pid);

/*
 * Whether a process would act on the signal. For a shell, whether its script has a trap for it, as
 * far as that can be read by the deadline.
 */
bool handles_signal(pid_t pid, int signal, uint64_t deadline_ms);

bool ignores_signal(pid_t pid, int signal);

/* Whether its shell started it with `&`. */
bool runs_in_background(pid_t pid);
