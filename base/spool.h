/*
 * Lines on their way to standard error. A thread writes them, so nobody waits for their reader. If
 * too many pile up the oldest are dropped, since the last ones say how things stand or ended.
 */
#pragma once

#include "base/text.h"

/* The line that stands for those that were dropped. */
typedef struct phrase spool_notice(uint64_t dropped);

/* Starts the thread; without it, writes block. exit() gives what is left two seconds to leave. */
void spool_start(spool_notice *notice);

/* Takes one line, without its end. */
void spool_add(const char *format, ...) PRINTF_LIKE(1, 2);
