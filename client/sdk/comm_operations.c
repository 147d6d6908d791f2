/*
 * The portable operations. Each works on a copy of the caller's memory, so that a library which
 * cannot be stopped never writes to what the caller has since freed.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "sdk/comm.h"

/* Far beyond any memory, and small enough that a few such sizes add up without overflow. */
#define MOST_BYTES (SIZE_MAX / 8)

static muster_status check_buffer(const void *data, size_t count, size_t unit, muster_error *error)
{
    if (count > MOST_BYTES / unit) {
        return error_set(error, MUSTER_INVALID, "a size of %zu is more than memory holds", count);
    }
    return data != NULL || count == 0
               ? MUSTER_OK
               : error_set(error, MUSTER_INVALID, "a buffer is NULL though its size is not 0");
}

static muster_status check_rank(const muster_comm *comm, int rank, const char *role,
                                muster_error *error)
{
    int size = muster_size(comm->group);
    return rank >= 0 && rank < size ? MUSTER_OK
                                    : error_set(error, MUSTER_INVALID,
                                                "%s %d is out of range for group %s; give 0 to %d",
                                                role, rank, QUOTED(comm->group->name), size - 1);
}

/* Runs the operation. On failure the engine takes over `memory`. */
static muster_status run(muster_comm *comm, const struct operation *operation, void *memory,
                         int64_t timeout_ms, muster_error *error)
{
    static const char *const NAMES[] = {[OPERATION_ALLREDUCE] = "an all-reduce",
                                        [OPERATION_BROADCAST] = "a broadcast",
                                        [OPERATION_ALLGATHER] = "an allgather",
                                        [OPERATION_TRANSFERS] = "a send or receive"};
    struct phrase task =
        phrase_of("running %s on group %s", NAMES[operation->kind], QUOTED(comm->group->name));
    struct group_watchdog watchdog =
        group_watchdog_new(comm->group, task.chars, group_deadline(comm->group, timeout_ms), 0);
    struct engine_call call = {.operation = operation, .memory = memory};
    muster_status status = engine_run(comm->engine, &call, &watchdog.base, error);
    /* A library that trips over a dead peer does not say who it was. */
    muster_status health =
        status == MUSTER_BACKEND_FAILED ? muster_health(comm->group, error) : MUSTER_OK;
    return health != MUSTER_OK ? health : status;
}

static muster_status run_collective(muster_comm *comm, struct operation operation,
                                    const void *input, void *output, int64_t timeout_ms,
                                    muster_error *error)
{
    if (operation.count == 0) {
        return MUSTER_OK;
    }
    operation.data = malloc(operation.input_size + operation.output_size);
    if (operation.data == NULL) {
        muster_comm_abort(comm);
        return error_no_memory(error);
    }
    memcpy(operation.data, input, operation.input_size);
    muster_status status = run(comm, &operation, operation.data, timeout_ms, error);
    if (status == MUSTER_OK) {
        memcpy(output, operation.data + operation.input_size, operation.output_size);
        free(operation.data);
    }
    return status;
}

muster_status muster_comm_allreduce(muster_comm *comm, const void *input, void *output,
                                    size_t count, muster_type type, muster_reduction reduction,
                                    int64_t timeout_ms, muster_error *error)
{
    if ((unsigned)type > MUSTER_FLOAT64 || (unsigned)reduction > MUSTER_MIN) {
        return error_set(error, MUSTER_INVALID,
                         "type %d or reduction %d is unknown; use those in muster/comm.h",
                         (int)type, (int)reduction);
    }
    size_t unit = type_size(type);
    muster_status status = comm_usable(comm, error);
    status = status != MUSTER_OK ? status : check_buffer(input, count, unit, error);
    status = status != MUSTER_OK ? status : check_buffer(output, count, unit, error);
    struct operation operation = {.kind = OPERATION_ALLREDUCE,
                                  .type = type,
                                  .reduction = reduction,
                                  .count = count,
                                  .input_size = count * unit,
                                  .output_size = count * unit};
    return status != MUSTER_OK ? status
                               : run_collective(comm, operation, input, output, timeout_ms, error);
}

muster_status muster_comm_broadcast(muster_comm *comm, void *data, size_t size, int root,
                                    int64_t timeout_ms, muster_error *error)
{
    muster_status status = comm_usable(comm, error);
    status = status != MUSTER_OK ? status : check_rank(comm, root, "root", error);
    status = status != MUSTER_OK ? status : check_buffer(data, size, 1, error);
    if (status != MUSTER_OK) {
        return status;
    }
    bool is_root = root == muster_rank(comm->group);
    struct operation operation = {.kind = OPERATION_BROADCAST,
                                  .root = root,
                                  .count = size,
                                  .input_size = is_root ? size : 0,
                                  .output_size = is_root ? 0 : size};
    return run_collective(comm, operation, data, data, timeout_ms, error);
}

muster_status muster_comm_allgather(muster_comm *comm, const void *input, void *output, size_t size,
                                    int64_t timeout_ms, muster_error *error)
{
    muster_status status = comm_usable(comm, error);
    status = status != MUSTER_OK ? status : check_buffer(input, size, 1, error);
    status = status != MUSTER_OK ? status : check_buffer(output, size, comm->group->size, error);
    if (status != MUSTER_OK) {
        return status;
    }
    struct operation operation = {.kind = OPERATION_ALLGATHER,
                                  .count = size,
                                  .input_size = size,
                                  .output_size = size * comm->group->size};
    return run_collective(comm, operation, input, output, timeout_ms, error);
}

struct transfer_batch {
    const muster_transfer *transfers;
    size_t count;
    int self;
};

static bool is_remote(const struct transfer_batch *batch, size_t i)
{
    return batch->transfers[i].peer != batch->self && batch->transfers[i].size > 0;
}

/* The caller's next send to itself, or receive from itself, or NULL. */
static const muster_transfer *next_local(const struct transfer_batch *batch, bool send, size_t *at)
{
    while (*at < batch->count) {
        const muster_transfer *transfer = &batch->transfers[(*at)++];
        if (transfer->peer == batch->self && transfer->send == send) {
            return transfer;
        }
    }
    return NULL;
}

/*
 * Pairs the caller's sends to itself with its receives, in order, and returns whether they match.
 */
static bool match_local(const struct transfer_batch *batch, bool deliver)
{
    for (size_t sends = 0, receives = 0;;) {
        const muster_transfer *send = next_local(batch, true, &sends);
        const muster_transfer *receive = next_local(batch, false, &receives);
        if (send == NULL || receive == NULL || send->size != receive->size) {
            return send == NULL && receive == NULL;
        }
        if (deliver && send->size > 0) {
            memmove(receive->data, send->data, send->size);
        }
    }
}

static muster_status measure(const muster_comm *comm, const struct transfer_batch *batch,
                             struct operation *operation, muster_error *error)
{
    muster_status status = check_buffer(batch->transfers, batch->count, 64, error);
    for (size_t i = 0; i < batch->count && status == MUSTER_OK; i++) {
        const muster_transfer *transfer = &batch->transfers[i];
        size_t *total = transfer->send ? &operation->input_size : &operation->output_size;
        status = check_rank(comm, transfer->peer, "peer", error);
        status =
            status != MUSTER_OK ? status : check_buffer(transfer->data, transfer->size, 1, error);
        *total += is_remote(batch, i) ? transfer->size : 0;
        operation->transfer_count += is_remote(batch, i);
        status = status != MUSTER_OK ? status : check_buffer(batch, *total, 1, error);
    }
    if (status == MUSTER_OK && !match_local(batch, false)) {
        return error_set(error, MUSTER_INVALID,
                         "a send to the caller itself needs a receive of the same size in the same "
                         "muster_comm_batch()");
    }
    return status;
}

static void pack(const struct transfer_batch *batch, struct operation *operation)
{
    size_t ends[] = {[true] = 0, [false] = operation->input_size};
    struct transfer *packed = operation->transfers;
    for (size_t i = 0; i < batch->count; i++) {
        const muster_transfer *given = &batch->transfers[i];
        if (is_remote(batch, i)) {
            *packed++ = (struct transfer){given->send, given->peer, ends[given->send], given->size};
            if (given->send) {
                memcpy(operation->data + ends[true], given->data, given->size);
            }
            ends[given->send] += given->size;
        }
    }
}

static void unpack(const struct transfer_batch *batch, const struct operation *operation)
{
    const uint8_t *next = operation->data + operation->input_size;
    for (size_t i = 0; i < batch->count; i++) {
        const muster_transfer *given = &batch->transfers[i];
        if (is_remote(batch, i) && !given->send) {
            memcpy(given->data, next, given->size);
            next += given->size;
        }
    }
}

/* Names every peer of the batch in a timeout, since a library cannot say which one was late. */
static void name_peers(const muster_comm *comm, const struct transfer_batch *batch,
                       muster_error *error)
{
    const struct ranks *members = NULL;
    bool *is_peer = calloc(comm->group->size, sizeof *is_peer);
    if (is_peer != NULL && group_members(comm->group, &members, NULL) == MUSTER_OK) {
        for (size_t i = 0; i < batch->count; i++) {
            is_peer[batch->transfers[i].peer] |= is_remote(batch, i);
        }
        struct ranks peers = {0};
        const bool *next = is_peer;
        RANKS_EACH (each, members) {
            if (*next++) {
                ranks_add(&peers, each.rank);
            }
        }
        ranks_sort(&peers);
        error_set(error, MUSTER_TIMEOUT,
                  "timed out sending to or receiving from %s on group %s, with no member lost; "
                  "check that each send has its receive",
                  RANKS(&peers), QUOTED(comm->group->name));
        error_blame(error, &peers);
        ranks_free(&peers);
    }
    free(is_peer);
}

muster_status muster_comm_batch(muster_comm *comm, const muster_transfer *transfers, size_t count,
                                int64_t timeout_ms, muster_error *error)
{
    muster_status status = comm_usable(comm, error);
    if (status != MUSTER_OK) {
        return status;
    }
    struct transfer_batch batch = {transfers, count, muster_rank(comm->group)};
    struct operation operation = {.kind = OPERATION_TRANSFERS};
    if ((status = measure(comm, &batch, &operation, error)) != MUSTER_OK) {
        return status;
    }
    size_t list_size = operation.transfer_count * sizeof *operation.transfers;
    operation.transfers = malloc(list_size + operation.input_size + operation.output_size + 1);
    if (operation.transfers == NULL) {
        muster_comm_abort(comm);
        return error_no_memory(error);
    }
    operation.data = (uint8_t *)operation.transfers + list_size;
    pack(&batch, &operation);
    if (operation.transfer_count > 0) {
        status = run(comm, &operation, operation.transfers, timeout_ms, error);
    }
    if (status == MUSTER_OK) {
        match_local(&batch, true);
        unpack(&batch, &operation);
        free(operation.transfers);
    } else if (status == MUSTER_TIMEOUT) {
        name_peers(comm, &batch, error);
    }
    return status;
}

muster_status muster_comm_send(muster_comm *comm, const void *data, size_t size, int peer,
                               int64_t timeout_ms, muster_error *error)
{
    muster_transfer transfer = {.send = true, .peer = peer, .data = (void *)data, .size = size};
    return muster_comm_batch(comm, &transfer, 1, timeout_ms, error);
}

muster_status muster_comm_receive(muster_comm *comm, void *data, size_t size, int peer,
                                  int64_t timeout_ms, muster_error *error)
{
    muster_transfer transfer = {.peer = peer, .data = data, .size = size};
    return muster_comm_batch(comm, &transfer, 1, timeout_ms, error);
}

static muster_status compare_results(const muster_comm *comm, const struct ranks *members,
                                     const int32_t *gathered, int64_t sum, muster_error *error)
{
    int64_t expected = 0;
    int place = 0;
    RANKS_EACH (each, members) {
        if (gathered[place] != (int32_t)each.rank) {
            return error_set(error, MUSTER_BACKEND_FAILED,
                             "%s has world rank %d at place %d of group %s, where rank %u belongs",
                             muster_comm_backend(comm), gathered[place], place,
                             QUOTED(comm->group->name), each.rank);
        }
        expected += each.rank + 1;
        place++;
    }
    return sum == expected
               ? MUSTER_OK
               : error_set(error, MUSTER_BACKEND_FAILED,
                           "%s gave the sum %" PRId64 " on group %s, where %" PRId64 " is right",
                           muster_comm_backend(comm), sum, QUOTED(comm->group->name), expected);
}

muster_status muster_comm_check(muster_comm *comm, int64_t timeout_ms, muster_error *error)
{
    muster_status status = comm_usable(comm, error);
    if (status != MUSTER_OK) {
        return status;
    }
    uint64_t deadline_ms = group_deadline(comm->group, timeout_ms);
    const struct ranks *members = NULL;
    muster_error cause;
    int32_t *gathered = calloc(comm->group->size, sizeof *gathered);
    status =
        gathered == NULL ? error_no_memory(&cause) : group_members(comm->group, &members, &cause);
    if (status != MUSTER_OK) {
        free(gathered);
        return group_fail_collective(comm->group, COMM_CHECK_NAME, &cause, error);
    }
    /* The store can name a rank that is late, and the library cannot. */
    status = muster_barrier(comm->group, COMM_CHECK_NAME, group_left_ms(comm->group, deadline_ms),
                            error);
    int32_t rank = muster_rank(muster_world(comm->group));
    int64_t sum = rank + 1;
    if (status == MUSTER_OK) {
        status = muster_comm_allgather(comm, &rank, gathered, sizeof rank,
                                       group_left_ms(comm->group, deadline_ms), error);
    }
    if (status == MUSTER_OK) {
        status = muster_comm_allreduce(comm, &sum, &sum, 1, MUSTER_INT64, MUSTER_SUM,
                                       group_left_ms(comm->group, deadline_ms), error);
    }
    status = status != MUSTER_OK ? status : compare_results(comm, members, gathered, sum, error);
    free(gathered);
    return status;
}
