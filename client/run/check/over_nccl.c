/* Times NCCL transfers between the GPUs of two nodes. */
#include "run/check/over_nccl.h"

#include <endian.h>

#include "backends/engine.h"
#include "backends/nccl_abi.h"
#include "backends/timing.h"
#include "common/gpus.h"

enum {
    LONGEST_CALL_MS = 60 * 1000,
    SMALLEST_BLOCK = 2 * 1024 * 1024,
    LARGEST_BLOCK = 256 * 1024 * 1024,
    LONG_ENOUGH_NS = 20 * 1000 * 1000,
    TRIES = 3,
};

struct gpu_pair {
    const struct partner *partner;
    struct engine *engine;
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

/*
 * Gives both the best time for a block of `size` bytes. That is the sender's, up to a receipt of
 * one byte, so that no data that was waiting counts as fast.
 */
static bool time_block(const struct gpu_pair *pair, bool sends, size_t size, uint64_t *ns)
{
    /* A call that is given up may go on using these. */
    static struct transfer transfers[2];
    static struct transfer_timing timing = {.count = TRIES};
    int peer = pair->partner->leads ? 1 : 0;
    transfers[0] = (struct transfer){.send = sends, .peer = peer, .size = size};
    transfers[1] = (struct transfer){.send = !sends, .peer = peer, .size = 1};
    struct operation operation = {.kind = OPERATION_TRANSFERS,
                                  .transfers = transfers,
                                  .transfer_count = LENGTH(transfers),
                                  .timing = &timing,
                                  .input_size = size};
    if (!call(pair, (struct engine_call){.operation = &operation})) {
        return false;
    }
    uint64_t told = htole64(timing.shortest_ns);
    bool is_told = sends ? partner_send(pair->partner, &told, sizeof told, pair->why)
                         : partner_receive(pair->partner, &told, sizeof told, pair->why);
    *ns = MAX(le64toh(told), 1);
    return is_told;
}

/* Sends ever larger blocks until one takes long enough. The receiver lowers `rate` to its rate. */
static bool stream(const struct gpu_pair *pair, bool sends, uint64_t *rate)
{
    for (size_t size = SMALLEST_BLOCK;; size *= 2) {
        uint64_t ns = 0;
        if (!time_block(pair, sends, size, &ns)) {
            return false;
        }
        if (ns >= LONG_ENOUGH_NS || size == LARGEST_BLOCK) {
            *rate = sends ? *rate : MIN(*rate, (uint64_t)size * 1000000000 / ns);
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

/* Leaves `engine` NULL if there is no such GPU, or no NCCL for it. Fails if the GPU is broken. */
static bool prepare(const struct gpus *gpus, int device, struct engine **engine, struct text *why)
{
    /* A node with AMD's GPUs may have a driver of NVIDIA's lying about. */
    if (gpus->failure.chars[0] != '\0' && gpus_find_here(AMD).count == 0) {
        return text_fail(why, "found that its GPU driver fails: %s", gpus->failure.chars);
    }
    struct comm_options options = {.backend = &BACKEND_NCCL, .device = device};
    muster_error error;
    return device >= gpus->count || engine_new(&options, engine, &error) != MUSTER_BACKEND_FAILED ||
           text_fail(why, "failed on GPU %d: %s", device, error.message);
}

/* Fails if a GPU has gone missing. Workers that outnumber the GPUs on both nodes need none each. */
static bool compare_counts(const struct partner *partner, uint8_t ours, uint32_t workers,
                           struct text *why)
{
    uint8_t theirs = 0;
    if (!partner_send(partner, &ours, sizeof ours, why) ||
        !partner_receive(partner, &theirs, sizeof theirs, why)) {
        return false;
    }
    return ours == 0 || ours >= MIN(theirs, workers) ||
           text_fail(why, "sees %d GPU%s for %u workers, while its partner sees %d", ours,
                     PLURAL(ours), workers, theirs);
}

bool measure_over_nccl(struct partner *partner, const struct test_request *request,
                       struct test_result *result, struct text *why)
{
    struct gpus gpus = request->gpus_are_free ? gpus_find_here(NVIDIA) : (struct gpus){0};
    partner->patience_ms = LONGEST_CALL_MS;
    for (int device = 0;; device++) {
        struct gpu_pair pair = {.partner = partner, .why = why};
        struct text fault;
        bool is_sound = prepare(&gpus, device, &pair.engine, &fault);
        /* A broken node answers too, or its partner might be first to report a failure. */
        bool is_usable = false;
        bool is_connected = agree(&pair, &is_usable);
        if (!is_usable) {
            bool passes =
                is_connected && compare_counts(partner, (uint8_t)gpus.count, request->workers, why);
            return is_sound ? passes : text_fail(why, "%s", fault.chars);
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
