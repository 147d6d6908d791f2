/*
 * A sink takes the launcher's output: one of its two streams, or a log file. Threads open, write
 * and close them, so that a stalled terminal or file server cannot cost the node its lease.
 */
#pragma once

#include <event2/event.h>

#include "base/parse.h"

/* The prefix of the lines that the launcher itself writes. */
#define OWN_PREFIX "muster-run: "

struct sink;

/*
 * Starts the threads; until then, writes block. `drained` runs from the loop whenever one of them
 * has caught up.
 */
bool sinks_start(struct event_base *base, void (*drained)(void *owner), void *owner);

/* Ends the threads, unless one is stuck with bytes that nobody takes. */
void sinks_stop(void);

bool sinks_empty(void);

/* Returns whether so much is waiting that writers should hold back until `drained` runs. */
bool sinks_full(void);

/* Returns the sink for STDOUT_FILENO or STDERR_FILENO. */
struct sink *sink_standard(int fd);

enum sink_kind {
    SINK_LOG,     /* The file is appended to, and its folder is made if need be. */
    SINK_DOCUMENT /* The file is replaced. */
};

/* NULL without memory. If the file cannot be made or written, standard error says so later. */
struct sink *sink_create(const char *path, enum sink_kind kind);

/* Closes a created sink once its bytes have left. Accepts NULL. */
void sink_close(struct sink *sink);

void sink_write(struct sink *sink, struct span bytes);

/*
 * Writes a line, or a part of one, that starts with `prefix`. The address of `prefix` names the
 * writer, which carries on its own unfinished line and ends another's.
 */
void sink_write_line(struct sink *sink, const char *prefix, struct span line);
