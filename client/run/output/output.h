/* Carries one output stream of one worker to its destinations, in whole lines. */
#pragma once

#include "run/output/sink.h"

struct output;

/* Each sink may be NULL. */
struct output_route {
    struct sink *file; /* Gets every byte as it is. The output closes it. */
    struct sink *console;
    struct sink *filtered; /* Gets the prefixed lines that hold one of `filters`. */
    const char *filters;   /* Comma-separated; two commas stand for one in a filter. */
    const char *watched;   /* The same, for output_has_seen_watched(). It may be NULL. */
    bool terminal; /* The console is standard error, a terminal, and the worker is to see one. */
    bool prefixed;
    struct phrase prefix;
};

/* `write_end` is for the worker, and the caller closes it. Closes the route's file on failure. */
struct output *output_new(struct event_base *base, const struct output_route *route, int *write_end,
                          struct text *why);

/* The same for the reading end of a pipe, which it closes. NULL without memory. */
struct output *output_adopt(struct event_base *base, const struct output_route *route, int fd);

/* Passes on what is left, and frees the output. This and the functions below accept NULL. */
void output_free(struct output *output);

/* Resumes reading after the sinks were full. */
void output_resume(struct output *output);

/* Passes on `bytes` as if the worker had just written them. */
void output_insert(struct output *output, struct span bytes);

/* Returns whether the worker has ever written one of the route's `watched` words. */
bool output_has_seen_watched(const struct output *output);

/* Returns the last lines that the worker has written. They last until the loop runs again. */
struct span output_tail(struct output *output);
