/* The bindings of muster/mesh.h. */
#include "convert.h"

/* The opened mesh, which owns the groups and all views, behind the one that the call took. */
static struct handle *opened_mesh(const struct py_call *call)
{
    struct handle *mesh = call->used[0];
    return mesh != NULL && mesh->owner->kind == HANDLE_MESH ? mesh->owner : mesh;
}

static PyObject *py_mesh_open(struct py_call *call)
{
    muster_mesh_config config = MUSTER_MESH_CONFIG_INIT;
    struct collective_ref collective = take_collective(call, "mesh");
    config.name = collective.name;
    config.timeout_ms = take_duration(call);
    take_from_function(call);
    const char *shape = take_text(call);
    config.comm_axes = take_text_or_null(call);
    config.comm_whole = take_bool(call);
    muster_layout_config layout = take_layout_config(call);
    muster_comm_config comm = take_comm_config(call);
    config.layout = &layout;
    config.comm = &comm;

    muster_mesh *mesh;
    if (!RUN(call, muster_mesh_open(collective.group, shape, &config, &mesh, &call->error))) {
        return NULL;
    }
    bool has_comms = config.comm_whole || config.comm_axes == NULL || config.comm_axes[0] != '\0';
    bool is_kept = has_comms || config.name != NULL;
    return handle_new(HANDLE_MESH, mesh, call->used[0], is_kept ? KEPT : COLLECTED);
}

static PyObject *py_mesh_find(struct py_call *call)
{
    muster_group *group = take_handle(call, HANDLE_GROUP);
    const char *name = take_text(call);
    muster_mesh *mesh;
    return RUN(call, muster_mesh_find(group, name, &mesh, &call->error))
               ? give_found(call, HANDLE_MESH, mesh)
               : NULL;
}

static PyObject *py_mesh_layout(struct py_call *call)
{
    const muster_mesh *mesh = take_handle(call, HANDLE_MESH);
    return call->failed ? NULL
                        : handle_new(HANDLE_LAYOUT, (void *)muster_mesh_layout(mesh), call->used[0],
                                     BORROWED);
}

static PyObject *py_mesh_parent(struct py_call *call)
{
    take_handle(call, HANDLE_MESH);
    return call->failed ? NULL : Py_NewRef(opened_mesh(call)->owner->capsule);
}

static PyObject *py_mesh_group(struct py_call *call)
{
    muster_mesh *mesh = take_handle(call, HANDLE_MESH);
    const char *axes = take_text(call);
    muster_group *group;
    return RUN(call, muster_mesh_group(mesh, axes, &group, &call->error))
               ? give_cached(HANDLE_GROUP, group, opened_mesh(call), BORROWED)
               : NULL;
}

static PyObject *py_mesh_slice(struct py_call *call)
{
    muster_mesh *mesh = take_handle(call, HANDLE_MESH);
    const char *axes = take_text(call);
    muster_mesh *slice;
    return RUN(call, muster_mesh_slice(mesh, axes, &slice, &call->error))
               ? handle_new(HANDLE_MESH, slice, opened_mesh(call), COLLECTED)
               : NULL;
}

static PyObject *py_mesh_flatten(struct py_call *call)
{
    muster_mesh *mesh = take_handle(call, HANDLE_MESH);
    const char *axes = take_text(call);
    const char *name = take_text_or_null(call);
    muster_mesh *flat;
    return RUN(call, muster_mesh_flatten(mesh, axes, name, &flat, &call->error))
               ? handle_new(HANDLE_MESH, flat, opened_mesh(call), COLLECTED)
               : NULL;
}

static PyObject *py_mesh_check(struct py_call *call)
{
    muster_mesh *mesh = take_handle(call, HANDLE_MESH);
    int64_t timeout_ms = take_duration(call);
    call_pin(call, opened_mesh(call));
    return none_if(RUN(call, muster_mesh_check(mesh, timeout_ms, &call->error)));
}

static PyObject *py_mesh_abort(struct py_call *call)
{
    muster_mesh *mesh = take_handle(call, HANDLE_MESH);
    call_pin(call, opened_mesh(call));
    return none_if(RUN(call, (muster_mesh_abort(mesh), MUSTER_OK)));
}

/* Closing only takes effect after the call, so the tree stays as it is meanwhile. */
static void close_named(struct py_call *call, struct handle *handle)
{
    LIST_EACH (struct handle, child, &handle->children, link) {
        bool is_named = child->kind == HANDLE_MESH
                            ? muster_mesh_name(child->object) != NULL
                            : child->kind == HANDLE_GROUP && child->lifetime == KEPT;
        if (is_named) {
            call_keep(call, call_close(call, child));
        } else {
            close_named(call, child);
        }
    }
}

/* muster_free_named() would free objects behind the backs of their handles. */
static PyObject *py_free_named(struct py_call *call)
{
    take_handle(call, HANDLE_GROUP);
    if (!call->failed) {
        close_named(call, call->used[0]->root);
    }
    return call->failed ? NULL : give_none();
}

const struct binding MESH_BINDINGS[] = {
    {"mesh_open", py_mesh_open},
    {"mesh_find", py_mesh_find},
    {"mesh_layout", py_mesh_layout},
    {"mesh_parent", py_mesh_parent},
    {"mesh_group", py_mesh_group},
    {"mesh_slice", py_mesh_slice},
    {"mesh_flatten", py_mesh_flatten},
    {"mesh_check", py_mesh_check},
    {"mesh_abort", py_mesh_abort},
    {"free_named", py_free_named},
    {0},
};
