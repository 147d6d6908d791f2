/* Times NCCL transfers between the GPUs of two nodes. */
#include "run/check/over_nccl.h"

#include <stdlib.h>

#include "backends/engine.h"
#include "backends/nccl_abi.h"
#include "base/clock.h"
#include "common/gpus.h"

enum {
    LONGEST_CALL_MS = 60 * 1000,
    /* An operation copies its block to or from the host once, and sends it this often. */
    REPEATS = 8,
    SMALLEST_BLOCK = 256 * 1024,
    LARGEST_BLOCK = 32 * 1024 * 1024,
    LONG_ENOUGH_US = 20 * 1000,
    TRIES = 3,
};

struct gpu_pair {
    const struct partner *partner;
    struct engine *engine;
    uint8_t *block;
    struct text *why;
};

static bool fail(const struct gpu_pair *pair, const muster_error *error)
{
    return text_fail(pair->why, "failed on GPU %d: %s", engine_driver(pair->engine)->device,
                     error->message);
}

static bool call(const struct gpu_pair *pair, struct engine_call what)
{
    struct watchdog watchdog = watchdog_for("the node check", LONGEST_CALL_MS);
    muster_error error;
    return engine_run(pair->engine, &what, &watchdog, &error) == MUSTER_OK || fail(pair, &error);
}

static bool open_communicator(const struct gpu_pair *pair)
{
    const struct partner *partner = pair->partner;
    struct nccl_id id;
    muster_error error;
    if (partner->leads &&
        BACKEND_NCCL.make_id(engine_driver(pair->engine), &id, &error) != MUSTER_OK) {
        return fail(pair, &error);
    }
    struct init_args args = {.rank = partner->leads ? 0 : 1, .size = 2, .ids = &id, .id_count = 1};
    return (partner->leads ? partner_send(partner, &id, sizeof id, pair->why)
                           : partner_receive(partner, &id, sizeof id, pair->why)) &&
           call(pair, (struct engine_call){.init = &args});
}

/* Times a few transfers of `size` bytes, and lowers `least_us` to the best time. */
static bool time_blocks(const struct gpu_pair *pair, bool sends, size_t size, uint64_t *least_us)
{
    struct transfer transfers[REPEATS];
    for (size_t i = 0; i < REPEATS; i++) {
        transfers[i] =
            (struct transfer){.send = sends, .peer = pair->partner->leads ? 1 : 0, .size = size};
    }
    struct operation operation = {.kind = OPERATION_TRANSFERS,
                                  .transfers = transfers,
                                  .transfer_count = REPEATS,
                                  .data = pair->block,
                                  .input_size = sends ? size : 0,
                                  .output_size = sends ? 0 : size};
    for (int try = 0; try < TRIES; try++) {
        /* The clock starts before the sender may, as in the test over TCP. */
        uint64_t since_us = clock_now_us();
        if (!(sends ? partner_receive(pair->partner, &(char){0}, 1, pair->why)
                    : partner_send(pair->partner, "", 1, pair->why)) ||
            !call(pair, (struct engine_call){.operation = &operation})) {
            return false;
        }
        uint64_t took_us = clock_now_us() - since_us + 1;
        *least_us = MIN(*least_us, took_us);
    }
    return true;
}

/* Sends ever larger blocks until one takes long enough. The receiver lowers `rate` to its rate. */
static bool stream(const struct gpu_pair *pair, bool sends, uint64_t *rate)
{
    for (size_t size = SMALLEST_BLOCK;; size *= 2) {
        uint64_t us = UINT64_MAX;
        if (!time_blocks(pair, sends, size, &us)) {
            return false;
        }
        char is_enough = us >= LONG_ENOUGH_US ? 1 : 0;
        if (!(sends ? partner_receive(pair->partner, &is_enough, 1, pair->why)
                    : partner_send(pair->partner, &is_enough, 1, pair->why))) {
            return false;
        }
        if (is_enough != 0 || size == LARGEST_BLOCK) {
            *rate = sends ? *rate : MIN(*rate, (uint64_t)size * REPEATS * 1000000 / us);
            return true;
        }
    }
}

/*
 * Finds out whether both nodes have this GPU, and that it is not the same one: NCCL refuses that.
 */
static bool agree(const struct gpu_pair *pair, bool *is_usable)
{
    struct offer {
        char has_gpu;
        char name[sizeof(((struct driver *)0)->device_name)];
    } ours = {0}, theirs;
    if (pair->engine != NULL) {
        ours.has_gpu = 1;
        memcpy(ours.name, engine_driver(pair->engine)->device_name, sizeof ours.name);
    }
    if (!partner_send(pair->partner, &ours, sizeof ours, pair->why) ||
        !partner_receive(pair->partner, &theirs, sizeof theirs, pair->why)) {
        return false;
    }
    bool is_shared = ours.name[0] != '\0' && memcmp(&ours, &theirs, sizeof ours) == 0;
    *is_usable = ours.has_gpu != 0 && theirs.has_gpu != 0 && !is_shared;
    return true;
}

bool measure_over_nccl(struct partner *partner, bool gpus_are_free, struct test_result *result,
                       struct text *why)
{
    static uint8_t block[LARGEST_BLOCK];
    int count = gpus_are_free ? gpus_find_here(NVIDIA).count : 0;
    partner->patience_ms = LONGEST_CALL_MS;
    for (int device = 0;; device++) {
        struct gpu_pair pair = {.partner = partner, .block = block, .why = why};
        struct comm_options options = {.backend = &BACKEND_NCCL, .device = device};
        if (device >= count || engine_new(&options, &pair.engine, NULL) != MUSTER_OK) {
            pair.engine = NULL;
        }
        bool is_usable = false;
        bool is_connected = agree(&pair, &is_usable);
        if (!is_usable) {
            return is_connected;
        }
        if (!result->used_nccl) {
            result->used_nccl = true;
            result->bytes_per_second = UINT64_MAX;
        }
        if (!open_communicator(&pair) ||
            !stream(&pair, partner->leads, &result->bytes_per_second) ||
            !stream(&pair, !partner->leads, &result->bytes_per_second)) {
            return false;
        }
    }
}
