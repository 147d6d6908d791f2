/*
 * Opens pseudo-terminals that stand in for the launcher's standard error. A worker sees a terminal,
 * as under torchrun, while the launcher sees what it writes and can quote its failure.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Like pipe2() with O_CLOEXEC: what is written to ends[1] arrives unchanged at ends[0]. */
bool terminal_open(int ends[2]);

/* Gives a pseudo-terminal the real one's rows and columns. */
void terminal_copy_size(int fd);

/* Whether standard output goes to the same terminal as standard error. */
bool terminal_has_both_streams(void);

/* Removes the sequences that set colours and move the cursor. Returns the new length. */
size_t terminal_strip_escapes(char *chars, size_t length);
