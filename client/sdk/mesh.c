/* Implements muster/mesh.h: opens a mesh, and owns its groups and views. */
#include <stdlib.h>

#include "base/clock.h"
#include "common/sized.h"
#include "sdk/bootstrap.h"

/* One of a mesh's groups. */
struct mesh_group {
    struct mesh_group *next;
    struct ranks ranks; /* In the parent. */
    muster_group *group;
};

struct muster_mesh {
    muster_group *parent;
    muster_layout *layout;
    uint32_t cell;
    muster_mesh *root; /* The opened mesh: this one, unless it is a view. */
    struct list link;  /* Links a view into its root's `views`. */

    /* Only the root uses the rest. Its lists are under the group's lock. */
    struct list views;
    struct mesh_group *groups;      /* Only ever grows at its head, so a walk needs no lock. */
    muster_group *along[MOST_AXES]; /* Each axis's group, since a trainer asks at every step. */
    char *name;
    struct resource resource;     /* In the parent. */
    struct resource registration; /* In the world's resources, if the mesh has a name. */
};

static void release_from_parent(struct resource *resource)
{
    muster_mesh_free(OWNER(resource, muster_mesh, resource));
}

static void release_registration(struct resource *resource)
{
    muster_mesh_free(OWNER(resource, muster_mesh, registration));
}

/* Takes ownership of `layout`, even on failure. */
static muster_mesh *mesh_new(muster_group *parent, muster_layout *layout)
{
    muster_mesh *mesh = malloc(sizeof *mesh);
    if (mesh == NULL) {
        muster_layout_free(layout);
        return NULL;
    }
    *mesh = (muster_mesh){
        .parent = parent,
        .layout = layout,
        .cell = (uint32_t)layout_cell(layout, muster_rank(parent)),
        .root = mesh,
        .resource.release = release_from_parent,
        .registration.release = release_registration,
    };
    list_init(&mesh->link);
    list_init(&mesh->views);
    list_init(&mesh->resource.link);
    list_init(&mesh->registration.link);
    return mesh;
}

static bool has_cell(const muster_mesh *mesh)
{
    return mesh->cell < mesh->layout->size;
}

static struct mesh_group *first_group(const muster_mesh *mesh)
{
    group_lock(mesh->parent);
    struct mesh_group *first = mesh->root->groups;
    group_unlock(mesh->parent);
    return first;
}

static muster_group *find_group(const struct mesh_group *entry, const struct ranks *ranks)
{
    for (; entry != NULL; entry = entry->next) {
        const struct ranks *own = &entry->ranks;
        if (own->run_count == ranks->run_count &&
            memcmp(own->runs, ranks->runs, own->run_count * sizeof *own->runs) == 0) {
            return entry->group;
        }
    }
    return NULL;
}

static void mesh_group_free(struct mesh_group *entry)
{
    group_destroy(entry->group);
    ranks_free(&entry->ranks);
    free(entry);
}

/* Adds the group to the mesh, or returns the same group if another thread made it meanwhile. */
static muster_group *keep_group(muster_mesh *root, struct mesh_group *entry)
{
    group_lock(root->parent);
    muster_group *earlier = find_group(root->groups, &entry->ranks);
    if (earlier == NULL) {
        entry->next = root->groups;
        root->groups = entry;
    }
    group_unlock(root->parent);
    if (earlier == NULL) {
        return entry->group;
    }
    mesh_group_free(entry);
    return earlier;
}

static muster_status select_group(muster_mesh *mesh, const struct axis_groups *along,
                                  muster_group **group, muster_error *error)
{
    bool is_one_axis = __builtin_popcount(along->axes) == 1 && !axis_groups_has_subset(along);
    *group = is_one_axis ? mesh->along[__builtin_ctz(along->axes)] : NULL;
    if (*group != NULL || axis_groups_rank(along, mesh->cell) < 0) {
        return MUSTER_OK;
    }
    struct mesh_group *entry = calloc(1, sizeof *entry);
    if (entry == NULL) {
        return error_no_memory(error);
    }
    uint32_t number = axis_groups_number(along, mesh->cell);
    for (uint32_t place = 0, size = axis_groups_size(along); place < size; place++) {
        ranks_add(&entry->ranks, axis_groups_member(along, number, place));
    }
    /* A view's group is named by its first rank, since group numbers repeat between views. */
    struct phrase name = mesh == mesh->root ? phrase_group(along, mesh->cell)
                                            : phrase_of("%s[from %u]", phrase_axes(along).chars,
                                                        axis_groups_member(along, number, 0));
    muster_status status = entry->ranks.incomplete ? error_no_memory(error)
                                                   : group_select(mesh->parent, &entry->ranks,
                                                                  name.chars, &entry->group, error);
    if (status != MUSTER_OK) {
        mesh_group_free(entry);
        return status;
    }
    *group = keep_group(mesh->root, entry);
    return MUSTER_OK;
}

static muster_status refuse_null(muster_error *error)
{
    return error_set(error, MUSTER_INVALID,
                     "the mesh is NULL; a rank that an offset or arrangement leaves out has none, "
                     "and must skip this call");
}

muster_status muster_mesh_group(muster_mesh *mesh, const char *axes, muster_group **group,
                                muster_error *error)
{
    *group = NULL;
    if (mesh == NULL) {
        return refuse_null(error);
    }
    struct axis_groups along;
    muster_status status = axis_groups_parse(mesh->layout, axes, &along, error);
    if (status == MUSTER_OK) {
        status = select_group(mesh, &along, group, error);
        axis_groups_free(&along);
    }
    return status;
}

muster_comm *muster_mesh_comm(muster_mesh *mesh, const char *axes)
{
    muster_group *group = NULL;
    muster_mesh_group(mesh, axes, &group, NULL);
    return group != NULL ? comm_find(group, NO_PEER, NULL) : NULL;
}

/* Returns the newest mesh of that name. A NULL name matches any. */
static muster_mesh *find_named(muster_group *any, const char *name)
{
    muster_mesh *found = NULL;
    group_lock(any);
    LIST_EACH (struct resource, resource, &muster_world(any)->resources, link) {
        if (resource->release == release_registration) {
            muster_mesh *named = OWNER(resource, muster_mesh, registration);
            found = name == NULL || strcmp(named->name, name) == 0 ? named : found;
        }
    }
    group_unlock(any);
    return found;
}

muster_status muster_mesh_find(muster_group *any, const char *name, muster_mesh **mesh,
                               muster_error *error)
{
    name = name != NULL ? name : "";
    *mesh = find_named(any, name);
    return *mesh != NULL
               ? MUSTER_OK
               : error_set(error, MUSTER_NOT_FOUND,
                           "this rank has no mesh named %s; open one with that name first",
                           QUOTED(name));
}

static muster_status take_name(muster_mesh *mesh, const char *name, muster_error *error)
{
    if (find_named(mesh->parent, name) != NULL) {
        return error_set(error, MUSTER_CONFLICT,
                         "there is a mesh named %s already; free it or choose another name",
                         QUOTED(name));
    }
    mesh->name = strdup(name);
    return mesh->name != NULL ? MUSTER_OK : error_no_memory(error);
}

static muster_status read_wanted(const muster_layout *layout, const muster_mesh_config *config,
                                 uint32_t *wanted, muster_error *error)
{
    const char *axes = config->comm_axes;
    *wanted = config->comm_whole ? PLAN_WHOLE : 0;
    if (axes != NULL && span_trimmed(axes, strlen(axes)).length == 0) {
        return MUSTER_OK;
    }
    struct axis_groups along;
    muster_status status = axis_groups_parse(layout, axes, &along, error);
    if (status == MUSTER_OK && axes != NULL && axis_groups_has_subset(&along)) {
        status = error_set(error, MUSTER_INVALID,
                           "comm_axes takes whole axes, not %s; open that group's communicator "
                           "with muster_comm_open()",
                           QUOTED(axes));
    }
    *wanted |= along.axes;
    axis_groups_free(&along);
    return status;
}

/* Every axis gets its group now, so that each is named after the first axis that gives it. */
static muster_status select_planned(muster_mesh *mesh, struct bootstrap *bootstrap,
                                    muster_error *error)
{
    struct mesh_part parts[MOST_PARTS];
    muster_status status = MUSTER_OK;
    for (uint32_t i = 0; i < mesh->layout->axis_count && status == MUSTER_OK; i++) {
        status = select_group(mesh, &(struct axis_groups){.layout = mesh->layout, .axes = 1U << i},
                              &mesh->along[i], error);
    }
    size_t count = mesh_plan(mesh->layout, bootstrap->wanted, mesh->cell, parts);
    for (size_t i = 0; i < count && status == MUSTER_OK; i++) {
        status =
            select_group(mesh, &(struct axis_groups){.layout = mesh->layout, .axes = parts[i].axes},
                         &bootstrap->groups[i], error);
    }
    return status;
}

/* Does all that can fail before the store is asked. `*mesh` may be set even on failure. */
static muster_status prepare(const char *shape, const muster_mesh_config *config,
                             struct bootstrap *bootstrap, muster_mesh **mesh, muster_error *error)
{
    muster_group *parent = bootstrap->parent;
    muster_layout *layout = NULL;
    muster_status status =
        muster_layout_new(shape, muster_size(parent), config->layout, &layout, error);
    if (status != MUSTER_OK) {
        return status;
    }
    if ((*mesh = mesh_new(parent, layout)) == NULL) {
        return error_no_memory(error);
    }
    bootstrap->layout = layout;
    status = read_wanted(layout, config, &bootstrap->wanted, error);
    if (status == MUSTER_OK && config->name != NULL) {
        status = take_name(*mesh, config->name, error);
    }
    if (status == MUSTER_OK && bootstrap->wanted != 0) {
        status = comm_read_config(parent, config->comm, &bootstrap->options, error);
    }
    return status == MUSTER_OK && has_cell(*mesh) ? select_planned(*mesh, bootstrap, error)
                                                  : status;
}

muster_status muster_mesh_open(muster_group *parent, const char *shape,
                               const muster_mesh_config *config, muster_mesh **mesh,
                               muster_error *error)
{
    *mesh = NULL;
    muster_status status = comm_group_usable(parent, error);
    if (status != MUSTER_OK) {
        return status;
    }
    muster_error cause;
    muster_mesh_config settings = MUSTER_MESH_CONFIG_INIT;
    status = sized_read(&settings, config, offsetof(muster_mesh_config, comm),
                        "MUSTER_MESH_CONFIG_INIT", &cause);
    struct bootstrap bootstrap = {
        .parent = parent,
        .name = settings.name != NULL ? settings.name : "mesh",
        .deadline_ms = group_deadline(parent, settings.timeout_ms),
        .is_mesh = true,
    };
    muster_mesh *made = NULL;
    status = status != MUSTER_OK ? status : prepare(shape, &settings, &bootstrap, &made, &cause);
    if (status != MUSTER_OK) {
        muster_mesh_free(made);
        return group_fail_collective(parent, bootstrap.name, &cause, error);
    }
    status = bootstrap_run(&bootstrap, error);
    if (status != MUSTER_OK || !has_cell(made)) {
        muster_mesh_free(made);
        return status;
    }
    for (size_t i = 0; i < bootstrap.comm_count; i++) {
        comm_keep(bootstrap.comms[i]);
    }
    group_add_resource(parent, &made->resource);
    if (made->name != NULL) {
        group_add_resource(muster_world(parent), &made->registration);
    }
    *mesh = made;
    return MUSTER_OK;
}

const muster_layout *muster_mesh_layout(const muster_mesh *mesh)
{
    return mesh->layout;
}

const char *muster_mesh_name(const muster_mesh *mesh)
{
    return mesh->name;
}

muster_group *muster_mesh_parent(const muster_mesh *mesh)
{
    return mesh->parent;
}

/* Takes ownership of `layout`. */
static muster_status add_view(muster_mesh *mesh, muster_layout *layout, muster_mesh **view,
                              muster_error *error)
{
    if ((*view = mesh_new(mesh->parent, layout)) == NULL) {
        return error_no_memory(error);
    }
    (*view)->root = mesh->root;
    group_lock(mesh->parent);
    list_append(&mesh->root->views, &(*view)->link);
    group_unlock(mesh->parent);
    return MUSTER_OK;
}

muster_status muster_mesh_slice(muster_mesh *mesh, const char *axes, muster_mesh **slice,
                                muster_error *error)
{
    *slice = NULL;
    if (mesh == NULL) {
        return refuse_null(error);
    }
    muster_layout *layout = NULL;
    muster_status status =
        muster_layout_slice(mesh->layout, axes, muster_rank(mesh->parent), &layout, error);
    return status != MUSTER_OK ? status : add_view(mesh, layout, slice, error);
}

muster_status muster_mesh_flatten(muster_mesh *mesh, const char *axes, const char *name,
                                  muster_mesh **flat, muster_error *error)
{
    *flat = NULL;
    if (mesh == NULL) {
        return refuse_null(error);
    }
    muster_layout *layout = NULL;
    muster_status status =
        muster_layout_flatten(mesh->layout, axes, muster_rank(mesh->parent), name, &layout, error);
    return status != MUSTER_OK ? status : add_view(mesh, layout, flat, error);
}

muster_status muster_mesh_check(muster_mesh *mesh, int64_t timeout_ms, muster_error *error)
{
    if (mesh == NULL) {
        return refuse_null(error);
    }
    uint64_t deadline_ms = group_deadline(mesh->parent, timeout_ms);
    uint32_t count = mesh->layout->axis_count;
    bool checked = false;
    muster_status status = MUSTER_OK;
    for (uint32_t i = 0; i <= count && status == MUSTER_OK; i++) {
        muster_comm *comm = muster_mesh_comm(mesh, i < count ? mesh->layout->axes[i].name : NULL);
        if (comm != NULL) {
            status = muster_comm_check(comm, group_left_ms(mesh->parent, deadline_ms), error);
            checked = true;
        }
    }
    return checked ? status
                   : error_set(error, MUSTER_INVALID,
                               "the mesh %s has no communicator to check; open it with some",
                               mesh->layout->shape.chars);
}

void muster_mesh_abort(muster_mesh *mesh)
{
    if (mesh == NULL || group_is_inherited(mesh->parent)) {
        return;
    }
    /* One communicator's abort can wait for another's, so all start before any is awaited. */
    uint64_t deadline_ms = clock_now_ms() + ABORT_TIMEOUT_MS;
    struct mesh_group *first = first_group(mesh);
    for (struct mesh_group *each = first; each != NULL; each = each->next) {
        comm_abort_all(each->group);
    }
    for (struct mesh_group *each = first; each != NULL; each = each->next) {
        comm_await_all(each->group, deadline_ms);
    }
}

/* Members open communicators in the same order, so freeing the newest first keeps them in step. */
static muster_comm *newest_comm(const muster_mesh *root)
{
    muster_comm *newest = NULL;
    for (const struct mesh_group *each = root->groups; each != NULL; each = each->next) {
        muster_comm *comm = comm_newest(each->group);
        if (comm != NULL && (newest == NULL || comm->opened_ns > newest->opened_ns)) {
            newest = comm;
        }
    }
    return newest;
}

static void free_groups(muster_mesh *root)
{
    /* Peers that have heard of a loss anywhere in the mesh will not close theirs in good order. */
    if (newest_comm(root) != NULL && muster_health(root->parent, NULL) != MUSTER_OK) {
        muster_mesh_abort(root);
    }
    for (muster_comm *comm = NULL; (comm = newest_comm(root)) != NULL;) {
        muster_comm_free(comm);
    }
    while (root->groups != NULL) {
        struct mesh_group *first = root->groups;
        root->groups = first->next;
        mesh_group_free(first);
    }
}

static void free_handle(muster_mesh *mesh)
{
    group_lock(mesh->parent);
    list_remove(&mesh->link);
    group_unlock(mesh->parent);
    muster_layout_free(mesh->layout);
    free(mesh->name);
    free(mesh);
}

void muster_mesh_free(muster_mesh *mesh)
{
    if (mesh == NULL || group_is_inherited(mesh->parent)) {
        return;
    }
    if (mesh == mesh->root) {
        group_remove_resource(mesh->parent, &mesh->resource);
        group_remove_resource(muster_world(mesh->parent), &mesh->registration);
        free_groups(mesh);
        LIST_EACH (muster_mesh, view, &mesh->views, link) {
            free_handle(view);
        }
    }
    free_handle(mesh);
}

void muster_free_named(muster_group *any)
{
    if (comm_group_usable(any, NULL) == MUSTER_OK) {
        muster_group *world = muster_world(any);
        for (muster_mesh *mesh = NULL; (mesh = find_named(world, NULL)) != NULL;) {
            muster_mesh_free(mesh);
        }
        group_free_named(world);
    }
}
