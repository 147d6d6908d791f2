/*
 * The backend of last resort: every byte goes through the store, and each rank does the sums
 * itself.
 */
#include <stdlib.h>

#include "backends/backend.h"

enum {
    PIECE_SIZE = 64 * 1024
};

struct store_driver {
    struct driver driver;
    const struct oob *oob;
};

static muster_status store_open(struct driver *driver, const struct init_args *args,
                                struct watchdog *watchdog, muster_error *error)
{
    (void)watchdog, (void)error;
    OWNER(driver, struct store_driver, driver)->oob = args->oob;
    driver->size = (int)args->size;
    return MUSTER_OK;
}

/* Integers add and multiply as unsigned, so that they wrap around as in the other backends. */
#define DEFINE_REDUCE(name, type, wrapping)                                                        \
    static void name(uint8_t *into, const uint8_t *from, muster_reduction reduction)               \
    {                                                                                              \
        type a;                                                                                    \
        type b;                                                                                    \
        memcpy(&a, into, sizeof a);                                                                \
        memcpy(&b, from, sizeof b);                                                                \
        const type results[] = {[MUSTER_SUM] = (type)((wrapping)a + (wrapping)b),                  \
                                [MUSTER_PRODUCT] = (type)((wrapping)a * (wrapping)b),              \
                                [MUSTER_MAX] = MAX(a, b),                                          \
                                [MUSTER_MIN] = MIN(a, b)};                                         \
        memcpy(into, &results[reduction], sizeof a);                                               \
    }

DEFINE_REDUCE(reduce_int32, int32_t, uint32_t)
DEFINE_REDUCE(reduce_int64, int64_t, uint64_t)
DEFINE_REDUCE(reduce_float32, float, float)
DEFINE_REDUCE(reduce_float64, double, double)

static void reduce(const struct operation *operation, uint8_t *into, const uint8_t *from,
                   size_t size)
{
    static void (*const REDUCERS[])(uint8_t *, const uint8_t *, muster_reduction) = {
        [MUSTER_INT32] = reduce_int32,
        [MUSTER_INT64] = reduce_int64,
        [MUSTER_FLOAT32] = reduce_float32,
        [MUSTER_FLOAT64] = reduce_float64,
    };
    for (size_t at = 0; at < size; at += type_size(operation->type)) {
        REDUCERS[operation->type](into + at, from + at, operation->reduction);
    }
}

static muster_status run_piece(const struct store_driver *store, const struct operation *operation,
                               size_t at, size_t size, struct watchdog *watchdog,
                               muster_error *error)
{
    const struct oob *oob = store->oob;
    if (operation->kind == OPERATION_BROADCAST) {
        return oob->broadcast(oob, operation->data + at, size, operation->root, watchdog, error);
    }
    size_t members = (size_t)store->driver.size;
    uint8_t *all = calloc(members, size);
    if (all == NULL) {
        return error_no_memory(error);
    }
    uint8_t *output = operation->data + operation->input_size + at;
    muster_status status = oob->allgather(oob, operation->data + at, all, size, watchdog, error);
    for (size_t i = 0; i < members && status == MUSTER_OK; i++) {
        if (operation->kind == OPERATION_ALLREDUCE && i > 0) {
            reduce(operation, output, all + i * size, size);
        } else {
            memcpy(output + i * operation->count, all + i * size, size);
        }
    }
    free(all);
    return status;
}

static muster_status move_all(const struct store_driver *store, const struct operation *operation,
                              bool sends, struct watchdog *watchdog, muster_error *error)
{
    const struct oob *oob = store->oob;
    muster_status status = MUSTER_OK;
    for (size_t i = 0; i < operation->transfer_count; i++) {
        const struct transfer *transfer = &operation->transfers[i];
        for (size_t at = 0; transfer->send == sends && at < transfer->size && status == MUSTER_OK;
             at += PIECE_SIZE) {
            uint8_t *data = operation->data + transfer->offset + at;
            size_t size = MIN(transfer->size - at, PIECE_SIZE);
            status = sends ? oob->send(oob, data, size, transfer->peer, watchdog, error)
                           : oob->receive(oob, data, size, transfer->peer, watchdog, error);
        }
    }
    return status;
}

static muster_status store_run(struct driver *driver, const struct operation *operation,
                               struct watchdog *watchdog, muster_error *error)
{
    const struct store_driver *store = OWNER(driver, struct store_driver, driver);
    muster_status status = MUSTER_OK;
    if (operation->kind == OPERATION_TRANSFERS) {
        status = move_all(store, operation, true, watchdog, error);
        return status != MUSTER_OK ? status : move_all(store, operation, false, watchdog, error);
    }
    size_t size = operation->kind == OPERATION_ALLREDUCE ? operation->input_size : operation->count;
    for (size_t at = 0; at < size && status == MUSTER_OK; at += PIECE_SIZE) {
        status = run_piece(store, operation, at, MIN(size - at, PIECE_SIZE), watchdog, error);
    }
    return status;
}

const struct backend BACKEND_STORE = {
    .name = "store",
    .driver_size = sizeof(struct store_driver),
    .open = store_open,
    .run = store_run,
};
