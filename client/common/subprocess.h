/* Runs a task in a child process, since a vendor's library may crash, hang or leak threads. */
#pragma once

#include <limits.h>
#include <stddef.h>

enum {
    CHILD_HUNG = INT_MAX /* No status from waitpid() has this value. */
};

/*
 * Runs `task` in a child process, on a copy of the `size` bytes at `data`, and copies them back
 * however it ends. Returns its status as from waitpid(), CHILD_HUNG after `timeout_s`, or -1 with
 * errno set. It forks, so the caller must have one thread.
 */
int run_in_child(void (*task)(void *data), void *data, size_t size, unsigned timeout_s);
