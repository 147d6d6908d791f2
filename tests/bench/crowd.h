/* Many simulated clients on one event loop, timed the same way for every peer. */
#pragma once

#include "proto/stream.h"
#include "tests/bench/workload.h"

struct crowd;

/* One connection. A driver's own state is a struct that starts with this one. */
struct visitor {
    struct crowd *crowd;
    uint32_t job;
    uint32_t first, count; /* Its ranks. */
};

typedef void visitor_step(struct visitor *visitor);

/* How one peer does one piece of work. Each step ends with visitor_done(). */
struct driver {
    const char *peer, *work;
    size_t size;
    bool shares_connections;
    visitor_step *enter; /* Connects, and calls visitor_greeted() at the peer's first answer. */
    visitor_step *round; /* What is timed, or NULL if that is `enter`. */
    visitor_step *leave, *close; /* Untimed. */
    struct stream_counts (*counts)(const struct visitor *visitor);
};

/* Each list ends with a zeroed entry. */
extern const struct driver NATIVE_DRIVERS[], TCPSTORE_DRIVERS[], SIMPLE_DRIVERS[];

struct crowd {
    const struct options *options;
    const struct driver *driver;
    struct event_base *base;
    struct workload workload;
    uint64_t nonce; /* Keeps the names of one run apart from another's. */

    char *visitors;
    size_t count, entered, greeted, done;
    uint32_t round;
    uint64_t round_trips; /* Drivers count each time that a visitor waits for an answer. */
    uint64_t sum;         /* Of the answers to this round's adds. */
};

void visitor_greeted(struct visitor *visitor);
void visitor_done(struct visitor *visitor);

void crowd_run(const struct options *options, const struct driver *driver);
