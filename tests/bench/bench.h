/* What the parts of muster-bench share. Any wrong answer ends the program. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "link/credentials.h"
#include "proto/address.h"

struct options {
    const char *work, *peer, *addr;
    const char *job, *gates; /* May be NULL. */
    struct credentials credentials;
    uint32_t lease_ms, timeout_ms;
    uint32_t ranks; /* In each job. */
    uint32_t ranks_per_connection, jobs, rounds;
    int32_t only_rank; /* Or -1, to play them all. */
    pid_t server_pid;
    bool json, hold, each_round;
};

_Noreturn void die(const char *format, ...) PRINTF_LIKE(1, 2);

static inline void *or_die(void *memory)
{
    if (memory == NULL) {
        die("out of memory");
    }
    return memory;
}

double seconds_now(void);

/* Prints the figures as one line, and takes them over. */
void report(const struct options *options, json_t *figures);

/* With --gates, each reports the time on the monotonic clock, and waits until its gate opens. */
void gate_start(const struct options *options);
void gate_finish(const struct options *options);

/* Real processes on the public API, placed by their environment. */
void worker_mesh(const struct options *options);
void worker_latency(const struct options *options);
void worker_probe(const struct options *options);

void serve_echo(const struct options *options);
