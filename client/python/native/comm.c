/* The bindings of muster/comm.h. */
#include "convert.h"

#include "sdk/binding.h"

/* An ncclConfig_t starts with its own size, which the library goes by. */
static const void *take_nccl_config(struct py_call *call)
{
    if (take_none(call)) {
        return NULL;
    }
    struct buffer buffer = take_buffer(call, false);
    size_t declared = SIZE_MAX;
    if (buffer.size >= sizeof declared) {
        memcpy(&declared, buffer.data, sizeof declared);
    }
    if (declared != buffer.size) {
        return call_fail(call, MUSTER_INVALID, "nccl_config does not hold an ncclConfig_t");
    }
    return buffer.data;
}

muster_comm_config take_comm_config(struct py_call *call)
{
    muster_comm_config config = MUSTER_COMM_CONFIG_INIT;
    config.backend = take_text_or_null(call);
    config.device = take_int_or_unset(call);
    config.nonblocking = take_bool(call);
    config.ranks_per_id = take_int_or_unset(call);
    config.nccl_config = take_nccl_config(call);
    return config;
}

/* --- Opening. Each of these may come upon a communicator that the group has already. */

static PyObject *give_comm(struct py_call *call, muster_comm *comm)
{
    return comm == NULL ? give_none() : give_cached(HANDLE_COMM, comm, call->pinned, KEPT);
}

static PyObject *py_comm_open(struct py_call *call)
{
    muster_group *group = take_handle(call, HANDLE_GROUP);
    expect_collective(call, (struct collective_ref){.group = group, .kind = COLLECTIVE_COMM});
    take_from_function(call);
    int64_t timeout_ms = take_duration(call);
    muster_comm_config config = take_comm_config(call);
    call_pin(call, call->used[0]);
    muster_comm *comm;
    return RUN(call, muster_comm_open(group, &config, timeout_ms, &comm, &call->error))
               ? give_comm(call, comm)
               : NULL;
}

static PyObject *py_comm_pair(struct py_call *call)
{
    muster_group *group = take_handle(call, HANDLE_GROUP);
    PyObject *given = take_object(call);
    expect_collective(
        call, (struct collective_ref){.group = group, .kind = COLLECTIVE_PAIR, .ranks = given});
    int peer = int_of(call, given);
    take_from_function(call);
    int64_t timeout_ms = take_duration(call);
    muster_comm_config config = take_comm_config(call);
    call_pin(call, call->used[0]);
    muster_comm *comm;
    return RUN(call, muster_comm_pair(group, peer, &config, timeout_ms, &comm, &call->error))
               ? give_comm(call, comm)
               : NULL;
}

/* For a call that begins with the collective `name` on the communicator's group. */
static muster_comm *take_comm_collective(struct py_call *call, const char *name)
{
    muster_comm *comm = take_handle(call, HANDLE_COMM);
    if (comm != NULL) {
        expect_collective(call,
                          (struct collective_ref){.group = muster_comm_group(comm), .name = name});
    }
    return comm;
}

static PyObject *py_comm_split(struct py_call *call)
{
    muster_comm *parent = take_comm_collective(call, COMM_SPLIT_NAME);
    take_from_function(call);
    muster_group *child = take_none(call) ? NULL : take_handle(call, HANDLE_GROUP);
    int64_t timeout_ms = take_duration(call);
    if (child != NULL) {
        call_pin(call, call->used[1]);
    }
    muster_comm *comm;
    return RUN(call, muster_comm_split(parent, child, timeout_ms, &comm, &call->error))
               ? give_comm(call, comm)
               : NULL;
}

static PyObject *py_comm_shrink(struct py_call *call)
{
    muster_comm *parent = take_handle(call, HANDLE_COMM);
    muster_group *survivors = take_handle(call, HANDLE_GROUP);
    expect_collective(call, (struct collective_ref){.group = survivors, .name = COMM_SHRINK_NAME});
    int64_t timeout_ms = take_duration(call);
    call_pin(call, call->used[1]);
    muster_comm *comm;
    return RUN(call, muster_comm_shrink(parent, survivors, timeout_ms, &comm, &call->error))
               ? give_comm(call, comm)
               : NULL;
}

static PyObject *py_comm_abort(struct py_call *call)
{
    muster_comm *comm = take_handle(call, HANDLE_COMM);
    return none_if(RUN(call, (muster_comm_abort(comm), MUSTER_OK)));
}

static PyObject *py_comm_facts(struct py_call *call)
{
    const muster_comm *comm = take_handle(call, HANDLE_COMM);
    if (call->failed) {
        return NULL;
    }
    PyObject *group = give_cached(HANDLE_GROUP, muster_comm_group(comm), call->used[0], BORROWED);
    return Py_BuildValue("Nsi", group, muster_comm_backend(comm), muster_comm_device(comm));
}

static PyObject *py_comm_native(struct py_call *call)
{
    const muster_comm *comm = take_handle(call, HANDLE_COMM);
    return call->failed ? NULL
                        : Py_BuildValue("NNNN", PyLong_FromVoidPtr(muster_comm_nccl(comm)),
                                        PyLong_FromVoidPtr(muster_comm_xccl(comm)),
                                        PyLong_FromVoidPtr(muster_comm_ucc_team(comm)),
                                        PyLong_FromVoidPtr(muster_comm_ucc_context(comm)));
}

/* --- Operations */

static muster_type type_of(struct py_call *call, struct buffer buffer)
{
    const char *native = PY_LITTLE_ENDIAN ? "@=<" : "@=>";
    const char *code = buffer.format + strspn(buffer.format, native);
    bool is_wide = buffer.item_size == 8;
    if (strlen(code) == 1 && strchr("ilqn", *code) != NULL) {
        return is_wide ? MUSTER_INT64 : MUSTER_INT32;
    }
    if (strlen(code) != 1 || strchr("fd", *code) == NULL) {
        call_fail(call, MUSTER_INVALID,
                  "all-reduce takes int32, int64, float32 or float64, not a buffer of format %s",
                  QUOTED(buffer.format));
    }
    return is_wide ? MUSTER_FLOAT64 : MUSTER_FLOAT32;
}

static void require_size(struct py_call *call, struct buffer output, size_t size)
{
    if (output.size != size) {
        call_fail(call, MUSTER_INVALID, "the output has %zu bytes, but the result has %zu",
                  output.size, size);
    }
}

static PyObject *py_comm_allreduce(struct py_call *call)
{
    muster_comm *comm = take_handle(call, HANDLE_COMM);
    struct buffer input = take_buffer(call, false);
    struct buffer output = take_buffer(call, true);
    muster_reduction reduction = (muster_reduction)take_choice(call, "sum, product, max, min");
    int64_t timeout_ms = take_duration(call);
    muster_type type = type_of(call, input);
    if (type_of(call, output) != type) {
        call_fail(call, MUSTER_INVALID, "the input and the output hold different types");
    }
    require_size(call, output, input.size);
    return none_if(
        RUN(call, muster_comm_allreduce(comm, input.data, output.data, input.size / input.item_size,
                                        type, reduction, timeout_ms, &call->error)));
}

static PyObject *py_comm_broadcast(struct py_call *call)
{
    muster_comm *comm = take_handle(call, HANDLE_COMM);
    struct buffer buffer = take_buffer(call, true);
    int root = take_int(call);
    int64_t timeout_ms = take_duration(call);
    return none_if(RUN(call, muster_comm_broadcast(comm, buffer.data, buffer.size, root, timeout_ms,
                                                   &call->error)));
}

static PyObject *py_comm_allgather(struct py_call *call)
{
    muster_comm *comm = take_handle(call, HANDLE_COMM);
    struct buffer input = take_buffer(call, false);
    struct buffer output = take_buffer(call, true);
    int64_t timeout_ms = take_duration(call);
    if (!call->failed) {
        require_size(call, output, input.size * (size_t)muster_size(muster_comm_group(comm)));
    }
    return none_if(RUN(call, muster_comm_allgather(comm, input.data, output.data, input.size,
                                                   timeout_ms, &call->error)));
}

static muster_transfer transfer_of(struct py_call *call, PyObject *triple)
{
    int send = 0;
    PyObject *data = NULL, *peer = NULL;
    call->failed = call->failed || !PyArg_ParseTuple(triple, "pOO", &send, &data, &peer);
    struct buffer buffer = buffer_of(call, data, !send);
    return (muster_transfer){send, int_of(call, peer), buffer.data, buffer.size};
}

static PyObject *py_comm_batch(struct py_call *call)
{
    size_t count;
    muster_comm *comm = take_handle(call, HANDLE_COMM);
    PyObject *triples = take_items(call, &count);
    int64_t timeout_ms = take_duration(call);
    muster_transfer *transfers = call_allocate(call, count, sizeof *transfers);
    for (size_t i = 0; transfers != NULL && i < count; i++) {
        transfers[i] = transfer_of(call, PyTuple_GetItem(triples, (Py_ssize_t)i));
    }
    return none_if(RUN(call, muster_comm_batch(comm, transfers, count, timeout_ms, &call->error)));
}

static PyObject *py_comm_check(struct py_call *call)
{
    muster_comm *comm = take_comm_collective(call, COMM_CHECK_NAME);
    int64_t timeout_ms = take_duration(call);
    return none_if(RUN(call, muster_comm_check(comm, timeout_ms, &call->error)));
}

const struct binding COMM_BINDINGS[] = {
    {"comm_open", py_comm_open},
    {"comm_pair", py_comm_pair},
    {"comm_split", py_comm_split},
    {"comm_shrink", py_comm_shrink},
    {"comm_abort", py_comm_abort},
    {"comm_facts", py_comm_facts},
    {"comm_native", py_comm_native},
    {"comm_allreduce", py_comm_allreduce},
    {"comm_broadcast", py_comm_broadcast},
    {"comm_allgather", py_comm_allgather},
    {"comm_batch", py_comm_batch},
    {"comm_check", py_comm_check},
    {0},
};
