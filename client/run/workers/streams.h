/* A worker's ends of its standard error and output, on their way to it. */
#pragma once

#include <unistd.h>

/* -1 leaves it the launcher's own. That is never copied, as closing a copy would flush a file. */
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
