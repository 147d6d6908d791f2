/* The bindings of muster/layout.h. */
#include "convert.h"

muster_layout_config take_layout_config(struct py_call *call)
{
    muster_layout_config config = MUSTER_LAYOUT_CONFIG_INIT;
    config.first_fastest = take_bool(call);
    config.offset = take_int_or_unset(call);
    if (!take_none(call)) {
        config.arrangement = take_ints(call, &config.arrangement_count);
    }
    return config;
}

static PyObject *py_layout_new(struct py_call *call)
{
    const char *shape = take_text(call);
    int ranks = take_int_or_unset(call);
    muster_layout_config config = take_layout_config(call);
    muster_layout *layout;
    return RUN(call, muster_layout_new(shape, ranks, &config, &layout, &call->error))
               ? handle_new(HANDLE_LAYOUT, layout, NULL, COLLECTED)
               : NULL;
}

static PyObject *py_layout_facts(struct py_call *call)
{
    const muster_layout *layout = take_handle(call, HANDLE_LAYOUT);
    return call->failed
               ? NULL
               : Py_BuildValue("sii", muster_layout_shape(layout), muster_layout_size(layout),
                               muster_layout_axis_count(layout));
}

static PyObject *py_layout_axis(struct py_call *call)
{
    const muster_layout *layout = take_handle(call, HANDLE_LAYOUT);
    int axis = take_int(call);
    return call->failed ? NULL
                        : Py_BuildValue("si", muster_layout_axis_name(layout, axis),
                                        muster_layout_axis_size(layout, axis));
}

static PyObject *py_layout_unravel(struct py_call *call)
{
    const muster_layout *layout = take_handle(call, HANDLE_LAYOUT);
    int rank = take_int(call);
    size_t count = call->failed ? 0 : (size_t)muster_layout_axis_count(layout);
    int *coordinate = call_allocate(call, count, sizeof *coordinate);
    return RUN(call, muster_layout_unravel(layout, rank, coordinate, &call->error))
               ? give_ints(coordinate, count)
               : NULL;
}

static PyObject *py_layout_ravel(struct py_call *call)
{
    size_t count;
    const muster_layout *layout = take_handle(call, HANDLE_LAYOUT);
    const int *coordinate = take_ints(call, &count);
    muster_ravel_mode mode = (muster_ravel_mode)take_choice(call, "raise, wrap, clip");
    int rank;
    return RUN(call, muster_layout_ravel(layout, coordinate, count, mode, &rank, &call->error))
               ? PyLong_FromLong(rank)
               : NULL;
}

static PyObject *py_layout_groups(struct py_call *call)
{
    const muster_layout *layout = take_handle(call, HANDLE_LAYOUT);
    const char *axes = take_text(call);
    size_t cells = call->failed ? 0 : (size_t)muster_layout_size(layout);
    int *ranks = call_allocate(call, cells, sizeof *ranks);
    int count, size;
    if (!RUN(call, muster_layout_groups(layout, axes, ranks, &count, &size, &call->error))) {
        return NULL;
    }
    return Py_BuildValue("Ni", give_ints(ranks, (size_t)count * (size_t)size), size);
}

static PyObject *py_layout_place(struct py_call *call)
{
    const muster_layout *layout = take_handle(call, HANDLE_LAYOUT);
    const char *axes = take_text(call);
    int rank = take_int(call);
    int group, group_rank;
    if (!RUN(call, muster_layout_place(layout, axes, rank, &group, &group_rank, &call->error))) {
        return NULL;
    }
    return group < 0 ? give_none() : Py_BuildValue("ii", group, group_rank);
}

static PyObject *py_layout_slice(struct py_call *call)
{
    const muster_layout *layout = take_handle(call, HANDLE_LAYOUT);
    const char *axes = take_text(call);
    int rank = take_int(call);
    muster_layout *slice;
    return RUN(call, muster_layout_slice(layout, axes, rank, &slice, &call->error))
               ? handle_new(HANDLE_LAYOUT, slice, NULL, COLLECTED)
               : NULL;
}

static PyObject *py_layout_flatten(struct py_call *call)
{
    const muster_layout *layout = take_handle(call, HANDLE_LAYOUT);
    const char *axes = take_text(call);
    int rank = take_int(call);
    const char *name = take_text_or_null(call);
    muster_layout *flat;
    return RUN(call, muster_layout_flatten(layout, axes, rank, name, &flat, &call->error))
               ? handle_new(HANDLE_LAYOUT, flat, NULL, COLLECTED)
               : NULL;
}

const struct binding LAYOUT_BINDINGS[] = {
    {"layout_new", py_layout_new},         {"layout_facts", py_layout_facts},
    {"layout_axis", py_layout_axis},       {"layout_unravel", py_layout_unravel},
    {"layout_ravel", py_layout_ravel},     {"layout_groups", py_layout_groups},
    {"layout_place", py_layout_place},     {"layout_slice", py_layout_slice},
    {"layout_flatten", py_layout_flatten}, {0},
};
