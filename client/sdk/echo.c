/*
 * The lower rank leads: it says what size comes next, and times each round trip from its own send.
 * A delay on either side can then only make a link seem slower, and the shortest trip is the best.
 */
#include "sdk/echo.h"

#include <stdlib.h>

#include "backends/trials.h"

enum {
    SMALL_SIZE = 8,
    SMALL_TRIALS = 8,
    FIRST_LARGE_SIZE = 16 << 10,
    LAST_LARGE_SIZE = 64 << 20,
    LARGE_TRIALS = 3,
    MOST_GROWTH = 16
};

/* One way. A transfer that takes so long outlasts slow starts and a shaper's bursts. */
static const double ENOUGH_SECONDS = 0.01;

struct echo {
    muster_comm *comm;
    struct watchdog *watchdog;
    int peer;
    bool leads;
};

/* All that the library may touch, in one block that the engine can keep. */
struct parcel {
    struct transfer transfers[2];
    struct trials trials;
    uint8_t data[];
};

/* If it fails, `parcel` is gone. */
static muster_status run(const struct echo *echo, const struct operation *operation,
                         struct parcel *parcel, muster_error *error)
{
    struct engine_call call = {.operation = operation, .memory = parcel};
    return engine_run(echo->comm->engine, &call, echo->watchdog, error);
}

/* Gives the follower the leader's `size`. */
static muster_status announce(const struct echo *echo, uint64_t *size, muster_error *error)
{
    struct parcel *parcel = malloc(sizeof *parcel + sizeof *size);
    if (parcel == NULL) {
        return error_no_memory(error);
    }
    parcel->transfers[0] = (struct transfer){echo->leads, echo->peer, 0, sizeof *size};
    memcpy(parcel->data, size, sizeof *size);
    struct operation operation = {.kind = OPERATION_TRANSFERS,
                                  .transfers = parcel->transfers,
                                  .transfer_count = 1,
                                  .data = parcel->data,
                                  .input_size = echo->leads ? sizeof *size : 0,
                                  .output_size = echo->leads ? 0 : sizeof *size};
    muster_status status = run(echo, &operation, parcel, error);
    if (status == MUSTER_OK) {
        memcpy(size, parcel->data, sizeof *size);
        free(parcel);
    }
    return status;
}

static muster_status time_one_way(const struct echo *echo, size_t size, uint32_t trials,
                                  double *seconds, muster_error *error)
{
    struct parcel *parcel = calloc(1, sizeof *parcel + size);
    if (parcel == NULL) {
        return error_no_memory(error);
    }
    parcel->transfers[0] = (struct transfer){echo->leads, echo->peer, 0, size};
    parcel->transfers[1] = (struct transfer){!echo->leads, echo->peer, 0, size};
    parcel->trials.count = trials;
    struct operation operation = {.kind = OPERATION_TRANSFERS,
                                  .transfers = parcel->transfers,
                                  .transfer_count = LENGTH(parcel->transfers),
                                  .trials = &parcel->trials,
                                  .data = parcel->data,
                                  .input_size = size};
    muster_status status = run(echo, &operation, parcel, error);
    if (status == MUSTER_OK) {
        *seconds = (double)MAX(parcel->trials.shortest_ns, 1) / 2e9;
        free(parcel);
    }
    return status;
}

/* 0 if this size has told enough. */
static uint64_t next_size(uint64_t size, double seconds, double latency)
{
    double enough = MAX(ENOUGH_SECONDS, 4 * latency);
    if (seconds >= enough || size == LAST_LARGE_SIZE) {
        return 0;
    }
    double growth = MIN(1.5 * enough / seconds, MOST_GROWTH);
    return MIN((uint64_t)(growth * (double)size), LAST_LARGE_SIZE);
}

muster_status echo_measure(muster_comm *comm, int peer, struct watchdog *watchdog,
                           muster_link *link, muster_error *error)
{
    struct echo echo = {comm, watchdog, peer, .leads = muster_rank(comm->group) < peer};
    muster_link found = {0};
    muster_status status = time_one_way(&echo, SMALL_SIZE, SMALL_TRIALS, &found.latency, error);
    for (uint64_t size = FIRST_LARGE_SIZE; size > 0 && status == MUSTER_OK;) {
        double seconds = 0;
        status = time_one_way(&echo, size, LARGE_TRIALS, &seconds, error);
        if (status == MUSTER_OK) {
            /* A latency that was measured too high must not make the link seem fast. */
            found.time_per_byte = (seconds - MIN(found.latency, seconds / 4)) / (double)size;
            size = next_size(size, seconds, found.latency);
            status = announce(&echo, &size, error);
        }
    }
    *link = found;
    return status;
}
