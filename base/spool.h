/*
 * Queues lines for standard error. A thread writes them, so a slow reader blocks nobody. If too
 * many pile up the oldest are dropped, since the last ones say how things stand or ended.
 */
#pragma once

#include "base/text.h"

/* Makes the line that is written in place of those that were dropped. */
typedef struct phrase spool_notice(uint64_t dropped);

/* Starts the thread. Until then, writes block. exit() waits up to two seconds for queued lines. */
void spool_start(spool_notice *notice);

/* Queues one line. The caller leaves out the newline. */
void spool_add(const char *format, ...) PRINTF_LIKE(1, 2);
