/* The bindings of muster/group.h, and those of muster/coordination.h that concern one group. */
#include "convert.h"

static PyObject *py_group_facts(struct py_call *call)
{
    const muster_group *group = take_handle(call, HANDLE_GROUP);
    return call->failed
               ? NULL
               : Py_BuildValue("iiyNNN", muster_rank(group), muster_size(group),
                               muster_group_name(group), PyBool_FromLong(muster_is_master(group)),
                               PyBool_FromLong(muster_is_last(group)),
                               PyBool_FromLong(muster_is_node_master(group)));
}

static PyObject *py_group_ranks(struct py_call *call)
{
    muster_group *group = take_handle(call, HANDLE_GROUP);
    size_t count = call->failed ? 0 : (size_t)muster_size(group);
    int *ranks = call_allocate(call, count, sizeof *ranks);
    return RUN(call, muster_group_ranks(group, ranks, &call->error)) ? give_ints(ranks, count)
                                                                     : NULL;
}

static PyObject *py_translate_rank(struct py_call *call)
{
    muster_group *from = take_handle(call, HANDLE_GROUP);
    int rank = take_int(call);
    muster_group *to = take_handle(call, HANDLE_GROUP);
    if (!RUN(call, muster_translate_rank(from, rank, to, &rank, &call->error))) {
        return NULL;
    }
    return rank < 0 ? give_none() : PyLong_FromLong(rank);
}

static PyObject *py_barrier(struct py_call *call)
{
    struct collective_ref collective = take_collective(call, "barrier");
    int64_t timeout_ms = take_duration(call);
    return none_if(
        RUN(call, muster_barrier(collective.group, collective.name, timeout_ms, &call->error)));
}

static PyObject *py_broadcast(struct py_call *call)
{
    struct collective_ref collective = take_collective(call, "broadcast");
    int64_t timeout_ms = take_duration(call);
    int root = take_int(call);
    bool is_root = !call->failed && root == muster_rank(collective.group);
    muster_view data = is_root ? take_view(call) : muster_data(NULL, 0);
    muster_bytes received;
    return RUN(call, muster_broadcast(collective.group, collective.name, data, root, timeout_ms,
                                      &received, &call->error))
               ? give_bytes(&received)
               : NULL;
}

static PyObject *py_allgather(struct py_call *call)
{
    struct collective_ref collective = take_collective(call, "allgather");
    int64_t timeout_ms = take_duration(call);
    muster_view data = take_view(call);
    muster_list received;
    return RUN(call, muster_allgather(collective.group, collective.name, data, timeout_ms,
                                      &received, &call->error))
               ? give_list(&received)
               : NULL;
}

/* A new group outlives its parent, so the world owns it. */
static PyObject *give_group(struct py_call *call, muster_group *group, enum lifetime lifetime)
{
    return handle_new(HANDLE_GROUP, group, call->used[0]->root, lifetime);
}

static PyObject *py_split(struct py_call *call)
{
    struct collective_ref collective = take_collective(call, "split");
    int64_t timeout_ms = take_duration(call);
    int color = take_none(call) ? MUSTER_NO_COLOR : take_int(call);
    int key = take_int(call);
    muster_group *child;
    return RUN(call, muster_split(collective.group, collective.name, color, key, timeout_ms, &child,
                                  &call->error))
               ? give_group(call, child, COLLECTED)
               : NULL;
}

static PyObject *py_split_ranks(struct py_call *call)
{
    size_t count;
    struct collective_ref collective = take_collective(call, "split");
    int64_t timeout_ms = take_duration(call);
    const int *ranks = take_ints(call, &count);
    muster_group *child;
    return RUN(call, muster_split_ranks(collective.group, collective.name, ranks, count, timeout_ms,
                                        &child, &call->error))
               ? give_group(call, child, COLLECTED)
               : NULL;
}

static PyObject *py_group_create(struct py_call *call)
{
    size_t count;
    muster_group *group = take_handle(call, HANDLE_GROUP);
    const char *name = take_text(call);
    PyObject *members = take_items(call, &count);
    expect_collective(
        call, (struct collective_ref){
                  .group = group, .kind = COLLECTIVE_CREATE, .name = name, .ranks = members});
    const int *ranks = ints_of(call, members, count);
    int64_t timeout_ms = take_duration(call);
    return RUN(call,
               muster_group_create(group, name, ranks, count, timeout_ms, &group, &call->error))
               ? give_group(call, group, KEPT)
               : NULL;
}

typedef muster_status by_rule_function(muster_group *parent, const char *name, int64_t timeout_ms,
                                       muster_group **child, muster_error *error);

static PyObject *make_by_rule(struct py_call *call, by_rule_function *make,
                              const char *default_name)
{
    struct collective_ref collective = take_collective(call, default_name);
    int64_t timeout_ms = take_duration(call);
    muster_group *child;
    return RUN(call, make(collective.group, collective.name, timeout_ms, &child, &call->error))
               ? give_group(call, child, COLLECTED)
               : NULL;
}

static PyObject *py_split_node(struct py_call *call)
{
    return make_by_rule(call, muster_split_node, "node");
}

static PyObject *py_shrink(struct py_call *call)
{
    return make_by_rule(call, muster_shrink, "shrink");
}

static PyObject *py_group_find(struct py_call *call)
{
    muster_group *group = take_handle(call, HANDLE_GROUP);
    const char *name = take_text(call);
    return RUN(call, muster_group_find(group, name, &group, &call->error))
               ? give_found(call, HANDLE_GROUP, group)
               : NULL;
}

static PyObject *py_priority_begin(struct py_call *call)
{
    struct collective_ref collective = take_collective(call, "priority");
    int64_t timeout_ms = take_duration(call);
    int first = take_int(call);
    return none_if(RUN(call, muster_priority_begin(collective.group, collective.name, first,
                                                   timeout_ms, &call->error)));
}

/* priority_begin has accepted these arguments, so none can fail the collective here. */
static PyObject *py_priority_end(struct py_call *call)
{
    muster_group *group = take_handle(call, HANDLE_GROUP);
    const char *name = take_text_or_null(call);
    int64_t timeout_ms = take_duration(call);
    int first = take_int(call);
    const char *failure = take_text_or_null(call);
    return none_if(
        RUN(call, muster_priority_end(group, name, first, failure, timeout_ms, &call->error)));
}

static PyObject *py_health(struct py_call *call)
{
    muster_group *group = take_handle(call, HANDLE_GROUP);
    return none_if(RUN(call, muster_health(group, &call->error)));
}

const struct binding GROUP_BINDINGS[] = {
    {"group_facts", py_group_facts},
    {"group_ranks", py_group_ranks},
    {"translate_rank", py_translate_rank},
    {"barrier", py_barrier},
    {"broadcast", py_broadcast},
    {"allgather", py_allgather},
    {"split", py_split},
    {"split_ranks", py_split_ranks},
    {"group_create", py_group_create},
    {"split_node", py_split_node},
    {"shrink", py_shrink},
    {"group_find", py_group_find},
    {"priority_begin", py_priority_begin},
    {"priority_end", py_priority_end},
    {"health", py_health},
    {0},
};
