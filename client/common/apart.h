/* Runs a task in a child process, since a vendor's library may crash, hang or leak threads. */
#pragma once

#include <limits.h>
#include <stddef.h>

enum {
    APART_HUNG = INT_MAX /* No status from waitpid() has this value. */
};

/*
 * Runs `task` in a child process, on a copy of the `size` bytes at `data`, and copies them back
 * however it ends. Returns its status as from waitpid(), APART_HUNG after `patience_s`, or -1 with
 * errno set. It forks, so the caller must have one thread.
 */
int run_apart(void (*task)(void *data), void *data, size_t size, unsigned patience_s);
