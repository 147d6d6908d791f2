/* The last resort: every byte goes through the store, and each rank does the sums itself. */
#include "backends/backend.h"

enum {
    PIECE_SIZE = 64 * 1024,
    POP_SLICE_MS = 200
};

struct store {
    struct driver driver;
    muster_group *group;
    struct phrase tag;
};

static muster_status store_open(struct driver *driver, const struct founding *founding,
                                struct watchdog *watchdog, muster_error *error)
{
    (void)watchdog, (void)error;
    struct store *store = OWNER(driver, struct store, driver);
    store->group = founding->group;
    store->tag = phrase_of("%s", founding->tag);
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

static void reduce(const struct operation *operation, uint8_t *into, muster_view from)
{
    static void (*const REDUCERS[])(uint8_t *, const uint8_t *, muster_reduction) = {
        [MUSTER_INT32] = reduce_int32,
        [MUSTER_INT64] = reduce_int64,
        [MUSTER_FLOAT32] = reduce_float32,
        [MUSTER_FLOAT64] = reduce_float64,
    };
    for (size_t at = 0; at < from.size; at += type_size(operation->type)) {
        REDUCERS[operation->type](into + at, (const uint8_t *)from.data + at, operation->reduction);
    }
}

static muster_status check_size(const struct store *store, int peer, size_t sent, size_t expected,
                                muster_error *error)
{
    if (sent == expected) {
        return MUSTER_OK;
    }
    muster_group *world = muster_world(store->group);
    int sender = 0;
    muster_status status = muster_translate_rank(store->group, peer, world, &sender, error);
    if (status != MUSTER_OK) {
        return status;
    }
    error_set(
        error, MUSTER_MISMATCH,
        "rank %d sent %zu bytes on group %s where rank %d expected %zu; make the same call on both",
        sender, sent, QUOTED(muster_group_name(store->group)), muster_rank(world), expected);
    error_blame(error, RANK_RANGE(sender, 1));
    return MUSTER_MISMATCH;
}

/* Every collective is an allgather, one piece at a time. */
static muster_status gather_piece(const struct store *store, const struct operation *operation,
                                  size_t at, size_t size, struct watchdog *watchdog,
                                  muster_error *error)
{
    muster_view own = muster_data(operation->data + at, operation->input_size > 0 ? size : 0);
    muster_list all;
    muster_status status = group_allgather(store->group, store->tag.chars, own,
                                           group_left_ms(store->group, watchdog->deadline_ms),
                                           watchdog->cancelled, &all, error);
    if (status != MUSTER_OK && *watchdog->cancelled) {
        return watchdog_check(watchdog, error);
    }
    for (size_t i = 0; i < all.count && status == MUSTER_OK; i++) {
        bool silent = operation->kind == OPERATION_BROADCAST && (int)i != operation->root;
        status = check_size(store, (int)i, all.items[i].size, silent ? 0 : size, error);
        if (status != MUSTER_OK || silent || operation->output_size == 0) {
            continue;
        }
        uint8_t *output = operation->data + operation->input_size + at;
        if (operation->kind == OPERATION_ALLREDUCE && i > 0) {
            reduce(operation, output, all.items[i]);
        } else {
            output += operation->kind == OPERATION_ALLGATHER ? i * operation->count : 0;
            memcpy(output, all.items[i].data, size);
        }
    }
    muster_list_free(&all);
    return status;
}

static muster_status move_piece(const struct store *store, const struct transfer *transfer,
                                uint8_t *data, size_t size, struct watchdog *watchdog,
                                muster_error *error)
{
    int rank = muster_rank(store->group);
    struct phrase queue =
        phrase_of("%s/%d>%d", store->tag.chars, transfer->send ? rank : transfer->peer,
                  transfer->send ? transfer->peer : rank);
    muster_keys *keys = muster_generation_keys(store->group);
    if (transfer->send) {
        return muster_queue_push(keys, muster_text(queue.chars), muster_data(data, size), error);
    }
    /* A queue knows nothing of members, so the wait pauses to ask after them. */
    muster_bytes item;
    muster_error cause;
    while (muster_queue_pop(keys, muster_text(queue.chars),
                            MIN(group_left_ms(store->group, watchdog->deadline_ms), POP_SLICE_MS),
                            &item, &cause) != MUSTER_OK) {
        bool waiting = cause.status == MUSTER_TIMEOUT || cause.status == MUSTER_UNAVAILABLE;
        muster_status status =
            waiting ? watchdog_check(watchdog, error) : error_copy(error, &cause);
        if (status != MUSTER_OK) {
            return status;
        }
    }
    muster_status status = check_size(store, transfer->peer, item.size, size, error);
    memcpy(data, item.data, MIN(item.size, size));
    muster_bytes_free(&item);
    return status;
}

static muster_status move_all(const struct store *store, const struct operation *operation,
                              bool sends, struct watchdog *watchdog, muster_error *error)
{
    muster_status status = MUSTER_OK;
    for (size_t i = 0; i < operation->transfer_count; i++) {
        const struct transfer *transfer = &operation->transfers[i];
        for (size_t at = 0; transfer->send == sends && at < transfer->size && status == MUSTER_OK;
             at += PIECE_SIZE) {
            status = move_piece(store, transfer, operation->data + transfer->offset + at,
                                MIN(transfer->size - at, PIECE_SIZE), watchdog, error);
        }
    }
    return status;
}

static muster_status store_run(struct driver *driver, const struct operation *operation,
                               struct watchdog *watchdog, muster_error *error)
{
    const struct store *store = OWNER(driver, struct store, driver);
    muster_status status = MUSTER_OK;
    if (operation->kind == OPERATION_TRANSFERS) {
        status = move_all(store, operation, true, watchdog, error);
        return status != MUSTER_OK ? status : move_all(store, operation, false, watchdog, error);
    }
    size_t size = operation->kind == OPERATION_ALLREDUCE ? operation->input_size : operation->count;
    for (size_t at = 0; at < size && status == MUSTER_OK; at += PIECE_SIZE) {
        status = gather_piece(store, operation, at, MIN(size - at, PIECE_SIZE), watchdog, error);
    }
    return status;
}

const struct backend BACKEND_STORE = {
    .name = "store",
    .driver_size = sizeof(struct store),
    .open = store_open,
    .run = store_run,
};
