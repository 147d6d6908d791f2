/* Describes a worker that has no Python stack to show. */
#pragma once

#include <event2/buffer.h>

#include "run/os/process.h"

/* Adds a line with the kernel's state of a worker and of each descendant, innermost first. */
void kernel_waits_add(pid_t worker, const struct processes *all, struct evbuffer *lines);
