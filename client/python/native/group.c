/* The bindings of muster/group.h, and those of muster/coordination.h that concern one group. */
#include "convert.h"

static PyObject *py_group_facts(struct call *call)
{
    const muster_group *group = take_handle(call, HANDLE_GROUP);
    return call->failed
               ? NULL
               : Py_BuildValue("iiyNNN", muster_rank(group), muster_size(group),
                               muster_group_name(group), PyBool_FromLong(muster_is_master(group)),
                               PyBool_FromLong(muster_is_last(group)),
                               PyBool_FromLong(muster_is_node_master(group)));
}

static PyObject *py_group_ranks(struct call *call)
{
    muster_group *group = take_handle(call, HANDLE_GROUP);
    size_t count = call->failed ? 0 : (size_t)muster_size(group);
    int *ranks = call_allocate(call, count, sizeof *ranks);
    return RUN(call, muster_group_ranks(group, ranks, &call->error)) ? give_ints(ranks, count)
                                                                     : NULL;
}

static PyObject *py_translate_rank(struct call *call)
{
    muster_group *from = take_handle(call, HANDLE_GROUP);
    int rank = take_int(call);
    muster_group *to = take_handle(call, HANDLE_GROUP);
    if (!RUN(call, muster_translate_rank(from, rank, to, &rank, &call->error))) {
        return NULL;
    }
    return rank < 0 ? give_none() : PyLong_FromLong(rank);
}

static PyObject *py_barrier(struct call *call)
{
    struct turn turn = take_turn(call, "barrier");
    int64_t timeout_ms = take_duration(call);
    return RUN(call, muster_barrier(turn.group, turn.name, timeout_ms, &call->error)) ? give_none()
                                                                                      : NULL;
}

static PyObject *py_broadcast(struct call *call)
{
    struct turn turn = take_turn(call, "broadcast");
    int64_t timeout_ms = take_duration(call);
    int root = take_int(call);
    bool is_root = !call->failed && root == muster_rank(turn.group);
    muster_view data = is_root ? take_view(call) : muster_data(NULL, 0);
    muster_bytes received;
    return RUN(call, muster_broadcast(turn.group, turn.name, data, root, timeout_ms, &received,
                                      &call->error))
               ? give_bytes(&received)
               : NULL;
}

static PyObject *py_allgather(struct call *call)
{
    struct turn turn = take_turn(call, "allgather");
    int64_t timeout_ms = take_duration(call);
    muster_view data = take_view(call);
    muster_list received;
    return RUN(call,
               muster_allgather(turn.group, turn.name, data, timeout_ms, &received, &call->error))
               ? give_list(&received)
               : NULL;
}

/* A new group outlives its parent, so the world owns it. */
static PyObject *give_group(struct call *call, muster_group *group, enum lifetime lifetime)
{
    return handle_new(HANDLE_GROUP, group, call->used[0]->root, lifetime);
}

static PyObject *py_split(struct call *call)
{
    struct turn turn = take_turn(call, "split");
    int64_t timeout_ms = take_duration(call);
    int color = take_none(call) ? MUSTER_NO_COLOR : take_int(call);
    int key = take_int(call);
    muster_group *child;
    return RUN(call,
               muster_split(turn.group, turn.name, color, key, timeout_ms, &child, &call->error))
               ? give_group(call, child, COLLECTED)
               : NULL;
}

static PyObject *py_split_ranks(struct call *call)
{
    size_t count;
    struct turn turn = take_turn(call, "split");
    int64_t timeout_ms = take_duration(call);
    const int *ranks = take_ints(call, &count);
    muster_group *child;
    return RUN(call, muster_split_ranks(turn.group, turn.name, ranks, count, timeout_ms, &child,
                                        &call->error))
               ? give_group(call, child, COLLECTED)
               : NULL;
}

static PyObject *py_group_create(struct call *call)
{
    size_t count;
    muster_group *group = take_handle(call, HANDLE_GROUP);
    const char *name = take_text(call);
    PyObject *members = take_items(call, &count);
    expect_turn(call,
                (struct turn){.group = group, .kind = TURN_CREATION, .name = name, .who = members});
    const int *ranks = ints_of(call, members, count);
    int64_t timeout_ms = take_duration(call);
    return RUN(call,
               muster_group_create(group, name, ranks, count, timeout_ms, &group, &call->error))
               ? give_group(call, group, KEPT)
               : NULL;
}

typedef muster_status by_rule_function(muster_group *parent, const char *name, int64_t timeout_ms,
                                       muster_group **child, muster_error *error);

static PyObject *make_by_rule(struct call *call, by_rule_function *make, const char *default_name)
{
    struct turn turn = take_turn(call, default_name);
    int64_t timeout_ms = take_duration(call);
    muster_group *child;
    return RUN(call, make(turn.group, turn.name, timeout_ms, &child, &call->error))
               ? give_group(call, child, COLLECTED)
               : NULL;
}

static PyObject *py_split_node(struct call *call)
{
    return make_by_rule(call, muster_split_node, "node");
}

static PyObject *py_shrink(struct call *call)
{
    return make_by_rule(call, muster_shrink, "shrink");
}

static PyObject *py_group_find(struct call *call)
{
    muster_group *group = take_handle(call, HANDLE_GROUP);
    const char *name = take_text(call);
    return RUN(call, muster_group_find(group, name, &group, &call->error))
               ? give_found(call, HANDLE_GROUP, group)
               : NULL;
}

static PyObject *py_priority_begin(struct call *call)
{
    struct turn turn = take_turn(call, "priority");
    int64_t timeout_ms = take_duration(call);
    int first = take_int(call);
    return RUN(call, muster_priority_begin(turn.group, turn.name, first, timeout_ms, &call->error))
               ? give_none()
               : NULL;
}

/* Its arguments have passed priority_begin, so there is no turn to forfeit. */
static PyObject *py_priority_end(struct call *call)
{
    muster_group *group = take_handle(call, HANDLE_GROUP);
    const char *name = take_text_or_null(call);
    int64_t timeout_ms = take_duration(call);
    int first = take_int(call);
    const char *failure = take_text_or_null(call);
    return RUN(call, muster_priority_end(group, name, first, failure, timeout_ms, &call->error))
               ? give_none()
               : NULL;
}

static PyObject *py_health(struct call *call)
{
    muster_group *group = take_handle(call, HANDLE_GROUP);
    return RUN(call, muster_health(group, &call->error)) ? give_none() : NULL;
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
