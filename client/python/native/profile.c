/* The bindings of muster/profile.h. */
#include "convert.h"

#include "sdk/binding.h"

static PyObject *give_link(muster_link link)
{
    return Py_BuildValue("dd", link.latency, link.time_per_byte);
}

/* Room for a number for each rank. */
static int *allocate_ranks(struct py_call *call, const muster_network *network, size_t *count)
{
    *count = call->failed ? 0 : (size_t)muster_network_size(network);
    return call_allocate(call, *count, sizeof(int));
}

static const muster_layout *take_layout_or_null(struct py_call *call)
{
    return take_none(call) ? NULL : take_handle(call, HANDLE_LAYOUT);
}

static PyObject *py_profile(struct py_call *call)
{
    muster_group *group = take_handle(call, HANDLE_GROUP);
    expect_collective(call, (struct collective_ref){.group = group, .name = PROFILE_NAME});
    take_from_function(call);
    int64_t timeout_ms = take_duration(call);
    muster_comm_config config = take_comm_config(call);
    muster_network *network;
    return RUN(call, muster_profile(group, &config, timeout_ms, &network, &call->error))
               ? handle_new(HANDLE_NETWORK, network, NULL, COLLECTED)
               : NULL;
}

static PyObject *py_network_facts(struct py_call *call)
{
    const muster_network *network = take_handle(call, HANDLE_NETWORK);
    return call->failed
               ? NULL
               : Py_BuildValue("iii", muster_network_size(network),
                               muster_network_level_count(network), muster_network_rounds(network));
}

static PyObject *py_network_level(struct py_call *call)
{
    const muster_network *network = take_handle(call, HANDLE_NETWORK);
    int level = take_int(call);
    size_t count;
    int *islands = allocate_ranks(call, network, &count);
    muster_link link;
    return RUN(call, muster_network_level(network, level, &link, islands, &call->error))
               ? Py_BuildValue("NN", give_link(link), give_ints(islands, count))
               : NULL;
}

static PyObject *py_network_link(struct py_call *call)
{
    const muster_network *network = take_handle(call, HANDLE_NETWORK);
    int rank = take_int(call);
    int peer = take_int(call);
    muster_link link;
    return RUN(call, muster_network_link(network, rank, peer, &link, &call->error))
               ? give_link(link)
               : NULL;
}

static PyObject *py_network_axis(struct py_call *call)
{
    const muster_layout *layout = take_layout_or_null(call);
    const char *axes = take_text_or_null(call);
    const muster_network *network = take_handle(call, HANDLE_NETWORK);
    muster_link link;
    return RUN(call, muster_network_axis(network, layout, axes, &link, &call->error))
               ? give_link(link)
               : NULL;
}

static PyObject *py_network_cost(struct py_call *call)
{
    const muster_layout *layout = take_layout_or_null(call);
    const char *axes = take_text_or_null(call);
    const muster_network *network = take_handle(call, HANDLE_NETWORK);
    muster_collective collective =
        (muster_collective)take_choice(call, "allreduce, allgather, reduce_scatter, all_to_all");
    uint64_t size = take_uint64(call);
    double seconds;
    return RUN(call,
               muster_network_cost(network, layout, axes, collective, size, &seconds, &call->error))
               ? PyFloat_FromDouble(seconds)
               : NULL;
}

static PyObject *py_best_mesh(struct py_call *call)
{
    const muster_network *network = take_handle(call, HANDLE_NETWORK);
    const char *shape = take_text_or_null(call);
    muster_layout *layout;
    return RUN(call, muster_best_mesh(network, shape, NULL, &layout, &call->error))
               ? handle_new(HANDLE_LAYOUT, layout, NULL, COLLECTED)
               : NULL;
}

const struct binding PROFILE_BINDINGS[] = {
    {"profile", py_profile},
    {"network_facts", py_network_facts},
    {"network_level", py_network_level},
    {"network_link", py_network_link},
    {"network_axis", py_network_axis},
    {"network_cost", py_network_cost},
    {"best_mesh", py_best_mesh},
    {0},
};
