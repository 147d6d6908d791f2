/* Holds the descriptors for a worker's standard error and output, until the worker has them. */
#pragma once

#include <unistd.h>

/*
 * With -1 the worker inherits the launcher's stream. That is never duplicated, because closing a
 * duplicate would flush a file.
 */
struct streams {
    int errors, output;
};

#define NO_STREAMS ((struct streams){-1, -1})

static inline void streams_close(struct streams streams)
{
    if (streams.errors >= 0) {
        close(streams.errors);
    }
    if (streams.output >= 0) {
        close(streams.output);
    }
}
