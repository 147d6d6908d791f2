/* Makes, exchanges and disposes of the unique ids from which NCCL and oneCCL open communicators. */
#include "sdk/unique_ids.h"

#include <stdlib.h>

#include "base/clock.h"

enum {
    SHOWN_MISSING = 3,
    CHECK_IN_MS = 250
};

struct own_id {
    struct resource resource; /* In the world's resources, while the id is kept for reuse. */
    const struct backend *backend;
    int device;
    char bytes[];
};

static const struct backend *backend_of(const struct unique_ids *ids)
{
    return ids->bootstrap->options.backend;
}

uint32_t unique_ids_count(const struct unique_ids *ids, uint32_t size)
{
    return backend_of(ids)->id_size == 0 ? 0 : (size - 1) / ids->ranks_per_id + 1;
}

/* The rank that NCCL expects to have made id `index`. */
static uint32_t id_maker(uint32_t index, uint32_t id_count, uint32_t size)
{
    return index * (size / id_count) + MIN(index, size % id_count);
}

static bool makes_id(const struct unique_ids *ids, const struct mesh_part *part)
{
    uint32_t count = unique_ids_count(ids, part->size);
    for (uint32_t i = 0; i < count; i++) {
        if (id_maker(i, count, part->size) == part->rank) {
            return true;
        }
    }
    return false;
}

/*
 * NCCL has no call to drop an id. Its listener ends when all ranks have checked in, or when one
 * gives another size than those before it. A communicator of one rank does the one or the other.
 * Takes over `id`.
 */
static void end_listener(struct own_id *id)
{
    struct comm_options options = {
        .backend = id->backend, .device = id->device, .nonblocking = true};
    struct engine *engine = NULL;
    if (engine_new(&options, &engine, NULL) == MUSTER_OK && engine_driver(engine)->nonblocking) {
        struct engine_call call = {
            .init = &(struct init_args){.size = 1, .ids = id->bytes, .id_count = 1}, .memory = id};
        struct watchdog watchdog = watchdog_for("dropping an id", CHECK_IN_MS);
        id = engine_run(engine, &call, &watchdog, NULL) == MUSTER_OK ? id : NULL;
        engine_abort(engine);
        engine_await_idle(engine, clock_now_ms() + ABORT_TIMEOUT_MS);
    }
    engine_release(engine);
    free(id);
}

/* Runs while the world is being freed, so it needs no lock. */
static void release_kept(struct resource *resource)
{
    list_remove(&resource->link);
    end_listener(OWNER(resource, struct own_id, resource));
}

static struct own_id *take_kept(muster_group *world)
{
    struct own_id *id = NULL;
    group_lock(world);
    LIST_EACH (struct resource, resource, &world->resources, link) {
        if (id == NULL && resource->release == release_kept) {
            list_remove(&resource->link);
            id = OWNER(resource, struct own_id, resource);
        }
    }
    group_unlock(world);
    return id;
}

static muster_status make_id(const muster_comm *comm, struct own_id **made, muster_error *error)
{
    const struct backend *backend = engine_backend(comm->engine);
    *made = backend->ids_listen ? take_kept(muster_world(comm->group)) : NULL;
    if (*made != NULL) {
        return MUSTER_OK;
    }
    struct own_id *id = calloc(1, sizeof *id + backend->id_size);
    if (id == NULL) {
        return error_no_memory(error);
    }
    id->resource.release = release_kept;
    id->backend = backend;
    id->device = muster_comm_device(comm);
    muster_status status = backend->make_id(engine_driver(comm->engine), id->bytes, error);
    if (status != MUSTER_OK) {
        free(id);
        return status;
    }
    *made = id;
    return MUSTER_OK;
}

muster_status unique_ids_plan(struct unique_ids *ids, size_t index, const struct mesh_part *part,
                              struct exchange_slots *slots, muster_error *error)
{
    uint32_t count = unique_ids_count(ids, part->size);
    ids->of_comm[index].first_want = slots->want_count;
    for (uint32_t i = 0; i < count; i++) {
        slots_want(slots, part->slot + id_maker(i, count, part->size) * part->slot_stride);
    }
    if (!makes_id(ids, part)) {
        return MUSTER_OK;
    }
    muster_status status = make_id(ids->bootstrap->comms[index], &ids->of_comm[index].own, error);
    if (status == MUSTER_OK) {
        slots_offer(slots, part->slot + part->rank * part->slot_stride,
                    ids->of_comm[index].own->bytes, backend_of(ids)->id_size);
    }
    return status;
}

muster_status unique_ids_collect(const struct unique_ids *ids, size_t index,
                                 const struct exchange_slots *slots, struct init_args *args,
                                 muster_error *error)
{
    const muster_group *group = ids->bootstrap->comms[index]->group;
    size_t id_size = backend_of(ids)->id_size;
    args->id_count = unique_ids_count(ids, group->size);
    char *all = malloc(args->id_count * id_size + 1);
    if (all == NULL) {
        return error_no_memory(error);
    }
    for (uint32_t i = 0; i < args->id_count; i++) {
        muster_view id = slots->received.items[ids->of_comm[index].first_want + i];
        if (id.size != id_size) {
            free(all);
            return error_set(error, MUSTER_PROTOCOL, "an id of group %s has %zu bytes, not %zu",
                             QUOTED(group->name), id.size, id_size);
        }
        memcpy(all + i * id_size, id.data, id_size);
    }
    args->ids = all;
    return MUSTER_OK;
}

/* Adds the groups whose ids `rank` of the parent makes. */
static void add_groups_of_maker(const struct unique_ids *ids, int rank, struct text *groups)
{
    const struct bootstrap *bootstrap = ids->bootstrap;
    const muster_layout *layout = bootstrap->layout;
    int32_t cell = layout_cell(layout, rank);
    struct mesh_part parts[MOST_PARTS];
    size_t count = cell < 0 ? 0 : mesh_plan(layout, bootstrap->wanted, (uint32_t)cell, parts);
    for (size_t i = 0; i < count; i++) {
        struct axis_groups along = {.layout = layout, .axes = parts[i].axes};
        if (parts[i].size > 1 && makes_id(ids, &parts[i])) {
            text_add(groups, "%s%s", groups->length > 0 ? " and " : "",
                     bootstrap->is_mesh ? phrase_group(&along, (uint32_t)cell).chars
                                        : QUOTED(bootstrap->parent->name));
        }
    }
}

void unique_ids_name_missing(const struct unique_ids *ids, muster_error *error)
{
    const struct ranks *members = NULL;
    if (group_members(ids->bootstrap->parent, &members, NULL) != MUSTER_OK) {
        return;
    }
    struct text message = {0};
    text_add(&message, "%s", error->message);
    int shown = 0;
    for (int i = 0, late = 0; shown < SHOWN_MISSING && (late = muster_error_rank(error, i)) >= 0;
         i++) {
        struct text groups = {0};
        add_groups_of_maker(ids, ranks_index(members, (uint32_t)late), &groups);
        if (groups.length > 0) {
            text_add(&message, "; rank %d owes the %s id of group %s", late, backend_of(ids)->name,
                     groups.chars);
            shown++;
        }
    }
    memcpy(error->message, message.chars, sizeof error->message);
}

void unique_ids_keep(struct unique_ids *ids)
{
    for (size_t i = 0; i < MOST_PARTS; i++) {
        if (ids->of_comm[i].own != NULL && backend_of(ids)->ids_listen) {
            group_add_resource(muster_world(ids->bootstrap->parent),
                               &ids->of_comm[i].own->resource);
            ids->of_comm[i].own = NULL;
        }
    }
}

void unique_ids_free(struct unique_ids *ids, size_t opened)
{
    for (size_t i = 0; i < MOST_PARTS; i++) {
        if (ids->of_comm[i].own != NULL && i >= opened && backend_of(ids)->ids_listen) {
            end_listener(ids->of_comm[i].own);
        } else {
            free(ids->of_comm[i].own);
        }
    }
}
