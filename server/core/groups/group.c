/* Keeps a generation's groups until all their members have released them. */
#include "server/core/groups/group.h"

#include "server/core/job.h"

static void touch(struct group *group)
{
    record_touch(&group->generation->job->core->writeback, &group->record);
}

size_t group_memory(uint32_t size)
{
    return sizeof(struct group) + size * (sizeof(uint32_t) + sizeof(bool));
}

struct group *group_new(struct generation *generation, uint64_t id, const char *name, bool named,
                        uint32_t size)
{
    size_t name_size = strlen(name) + 1;
    struct group *group = calloc(1, group_memory(size) + name_size);
    if (group == NULL) {
        return NULL;
    }
    struct budget *budget = &generation->job->budget;
    budget->groups++;
    charge_set(&group->charge, budget->memory, group_memory(size) + name_size + OVERHEAD_BYTES);
    group->generation = generation;
    group->id = id;
    group->record = RECORD(GROUP, &generation->record);
    touch(group);
    if (id > generation->last_group_id) {
        generation->last_group_id = id;
        generation_touch(generation);
    }
    group->size = size;
    group->released = (bool *)&group->members[size];
    group->name = memcpy(&group->released[size], name, name_size);
    group->named = named;
    table_add(&generation->groups_by_id, &group->by_id, &group->id, sizeof group->id);
    if (named) {
        table_add(&generation->groups_by_name, &group->by_name, group->name, name_size - 1);
    }
    list_append(&generation->groups, &group->in_generation);
    return group;
}

static void give_up_name(struct group *group)
{
    if (group->named) {
        table_remove(&group->generation->groups_by_name, &group->by_name);
        group->named = false;
        touch(group);
    }
}

void group_free(struct group *group)
{
    give_up_name(group);
    table_remove(&group->generation->groups_by_id, &group->by_id);
    list_remove(&group->in_generation);
    record_drop(&group->generation->job->core->writeback, &group->record);
    group->generation->job->budget.groups--;
    charge_clear(&group->charge);
    outcome_drop(group->listing);
    free(group);
}

/*
 * Returns whether any member still holds the group. Nobody comes back, so each member is skipped
 * only once in the group's life.
 */
static bool find_holder(struct group *group)
{
    while (group->holder < group->size && !group_is_held_by(group, group->holder)) {
        group->holder++;
    }
    return group->holder < group->size;
}

void group_free_if_unused(struct group *group)
{
    if (find_holder(group)) {
        return;
    }
    give_up_name(group);
    if (group->channels == 0) {
        group_free(group);
    }
}

struct group *group_find(const struct generation *generation, uint64_t id)
{
    return TABLE_FIND(&generation->groups_by_id, &id, sizeof id, struct group, by_id);
}

struct group *group_find_named(const struct generation *generation, const char *name)
{
    return TABLE_FIND(&generation->groups_by_name, name, strlen(name), struct group, by_name);
}

/* On failure, answers the call and returns NULL. */
static struct group *group_of(struct call *call, const Wire__Request *request, uint64_t id)
{
    struct generation *generation = generation_of(call, request);
    struct group *group = generation != NULL ? group_find(generation, id) : NULL;
    if (generation != NULL && group == NULL) {
        CALL_FAIL(call, NOT_FOUND, "the group no longer exists; all its members have freed it");
    }
    return group;
}

void group_members(struct call *call, const Wire__Request *request)
{
    struct group *group = group_of(call, request, request->members->id);
    if (group == NULL) {
        return;
    }
    if (group->listing == NULL) {
        struct ranks members = ranks_of_array(group->members, group->size);
        Wire__Ranks ranks = wire_ranks(&members);
        group->listing = members.incomplete ? NULL : OUTCOME(.ranks = &ranks);
        ranks_free(&members);
    }
    call_answer(call, group->listing);
}

void group_let_go(struct group *group, uint32_t rank)
{
    if (!group->released[rank]) {
        group->released[rank] = group->any_released = true;
        touch(group);
    }
}

void group_release(struct call *call, const Wire__Request *request)
{
    const Wire__Release *release = request->release;
    struct group *group = group_of(call, request, release->id);
    if (group == NULL) {
        return;
    }
    for (size_t i = 0; i < release->n_ranks; i++) {
        if (release->ranks[i] >= group->size ||
            generation_participant(group->generation, group->members[release->ranks[i]])->session !=
                call_session(call)) {
            CALL_FAIL(call, INVALID, "rank %u of the group is not this client's to release",
                      release->ranks[i]);
            return;
        }
    }
    for (size_t i = 0; i < release->n_ranks; i++) {
        group_let_go(group, release->ranks[i]);
    }
    if (group->channels > 0) {
        generation_schedule_sweep(group->generation);
    }
    group_free_if_unused(group);
    call_succeed(call);
}

bool mesh_record(struct generation *generation, const char *shape, const char *group,
                 const uint32_t *members, uint32_t size)
{
    size_t count = 0;
    LIST_EACH (struct mesh, known, &generation->meshes, in_generation) {
        if (++count == MOST_MESHES ||
            (strcmp(known->shape, shape) == 0 && strcmp(known->group, group) == 0)) {
            return true;
        }
    }
    size_t shape_size = strlen(shape) + 1;
    struct mesh *mesh = calloc(1, sizeof *mesh + shape_size + strlen(group) + 1);
    if (mesh != NULL) {
        mesh->shape = memcpy(mesh->names, shape, shape_size);
        mesh->group = memcpy(mesh->names + shape_size, group, strlen(group) + 1);
        mesh->ranks = ranks_of_array(members, size);
        list_append(&generation->meshes, &mesh->in_generation);
        generation_touch(generation);
    }
    return mesh != NULL && !mesh->ranks.incomplete;
}

void groups_sweep(struct generation *generation)
{
    LIST_EACH (struct group, group, &generation->groups, in_generation) {
        group_free_if_unused(group);
    }
}

void groups_clear(struct generation *generation)
{
    LIST_EACH (struct group, group, &generation->groups, in_generation) {
        group_free(group);
    }
    LIST_EACH (struct mesh, mesh, &generation->meshes, in_generation) {
        ranks_free(&mesh->ranks);
        free(mesh);
    }
    list_init(&generation->meshes);
    table_clear(&generation->groups_by_id);
    table_clear(&generation->groups_by_name);
}
