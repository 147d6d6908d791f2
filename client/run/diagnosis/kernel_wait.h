#pragma once

#include <event2/buffer.h>

#include "run/process.h"

/* Adds a line for a worker and for each of its descendants, innermost first: what the kernel sees.
 */
void kernel_waits_add(pid_t worker, const struct processes *all, struct evbuffer *lines);
