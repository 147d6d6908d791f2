/*
 * Measures a link's latency and bandwidth by ping-pong. The lower rank leads: it announces each
 * size, and times each round trip from its own send. A delay on either side can then only make a
 * link seem slower, so the shortest trip is the best estimate.
 */
#include "sdk/ping_pong.h"

#include <stdlib.h>

#include "backends/timing.h"

enum {
    SMALL_SIZE = 8,
    SMALL_REPEATS = 8,
    FIRST_LARGE_SIZE = 16 << 10,
    LAST_LARGE_SIZE = 64 << 20,
    LARGE_REPEATS = 3,
    MOST_GROWTH = 16
};

/* A transfer that takes this long, one way, outlasts TCP's slow start and a shaper's bursts. */
static const double ENOUGH_SECONDS = 0.01;

struct ping_pong {
    muster_comm *comm;
    struct watchdog *watchdog;
    int peer;
    bool leads;
};

/* All that the library may touch, in one block that the engine can keep. */
struct ping_pong_buffer {
    struct transfer transfers[2];
    struct transfer_timing timing;
    uint8_t data[];
};

/* Runs the operation. On failure the engine takes over `buffer`. */
static muster_status run(const struct ping_pong *pair, const struct operation *operation,
                         struct ping_pong_buffer *buffer, muster_error *error)
{
    struct engine_call call = {.operation = operation, .memory = buffer};
    return engine_run(pair->comm->engine, &call, pair->watchdog, error);
}

/* Gives the follower the leader's `size`. */
static muster_status announce(const struct ping_pong *pair, uint64_t *size, muster_error *error)
{
    struct ping_pong_buffer *buffer = malloc(sizeof *buffer + sizeof *size);
    if (buffer == NULL) {
        return error_no_memory(error);
    }
    buffer->transfers[0] = (struct transfer){pair->leads, pair->peer, 0, sizeof *size};
    memcpy(buffer->data, size, sizeof *size);
    struct operation operation = {.kind = OPERATION_TRANSFERS,
                                  .transfers = buffer->transfers,
                                  .transfer_count = 1,
                                  .data = buffer->data,
                                  .input_size = pair->leads ? sizeof *size : 0,
                                  .output_size = pair->leads ? 0 : sizeof *size};
    muster_status status = run(pair, &operation, buffer, error);
    if (status == MUSTER_OK) {
        memcpy(size, buffer->data, sizeof *size);
        free(buffer);
    }
    return status;
}

static muster_status time_one_way(const struct ping_pong *pair, size_t size, uint32_t repeats,
                                  double *seconds, muster_error *error)
{
    struct ping_pong_buffer *buffer = calloc(1, sizeof *buffer + size);
    if (buffer == NULL) {
        return error_no_memory(error);
    }
    buffer->transfers[0] = (struct transfer){pair->leads, pair->peer, 0, size};
    buffer->transfers[1] = (struct transfer){!pair->leads, pair->peer, 0, size};
    buffer->timing.count = repeats;
    struct operation operation = {.kind = OPERATION_TRANSFERS,
                                  .transfers = buffer->transfers,
                                  .transfer_count = LENGTH(buffer->transfers),
                                  .timing = &buffer->timing,
                                  .data = buffer->data,
                                  .input_size = size};
    muster_status status = run(pair, &operation, buffer, error);
    if (status == MUSTER_OK) {
        *seconds = (double)MAX(buffer->timing.shortest_ns, 1) / 2e9;
        free(buffer);
    }
    return status;
}

/* Returns the next size to try, or 0 if this one took long enough to trust. */
static uint64_t next_size(uint64_t size, double seconds, double latency)
{
    double enough = MAX(ENOUGH_SECONDS, 4 * latency);
    if (seconds >= enough || size == LAST_LARGE_SIZE) {
        return 0;
    }
    double growth = MIN(1.5 * enough / seconds, MOST_GROWTH);
    return MIN((uint64_t)(growth * (double)size), LAST_LARGE_SIZE);
}

muster_status ping_pong_measure(muster_comm *comm, int peer, struct watchdog *watchdog,
                                muster_link *link, muster_error *error)
{
    struct ping_pong pair = {comm, watchdog, peer, .leads = muster_rank(comm->group) < peer};
    muster_link found = {0};
    muster_status status = time_one_way(&pair, SMALL_SIZE, SMALL_REPEATS, &found.latency, error);
    for (uint64_t size = FIRST_LARGE_SIZE; size > 0 && status == MUSTER_OK;) {
        double seconds = 0;
        status = time_one_way(&pair, size, LARGE_REPEATS, &seconds, error);
        if (status == MUSTER_OK) {
            /* A latency that was measured too high must not make the link seem fast. */
            found.time_per_byte = (seconds - MIN(found.latency, seconds / 4)) / (double)size;
            size = next_size(size, seconds, found.latency);
            status = announce(&pair, &size, error);
        }
    }
    *link = found;
    return status;
}
