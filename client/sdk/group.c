/* A group's life, its members, and the resources that are freed with it. */
#include "sdk/group.h"

#include "sdk/bytes.h"
#include "sdk/world.h"

void group_lock(const muster_group *group)
{
    /*
     * A forked child may have inherited the lock held, and has no other threads, so it takes none.
     */
    if (!group_is_inherited(group)) {
        pthread_mutex_lock(&group->world->lock);
    }
}

void group_unlock(const muster_group *group)
{
    if (!group_is_inherited(group)) {
        pthread_mutex_unlock(&group->world->lock);
    }
}

void group_add_resource(muster_group *group, struct resource *resource)
{
    group_lock(group);
    list_append(&group->resources, &resource->link);
    group_unlock(group);
}

void group_remove_resource(muster_group *group, struct resource *resource)
{
    group_lock(group);
    list_remove(&resource->link);
    group_unlock(group);
}

bool group_is_inherited(const muster_group *group)
{
    return io_is_inherited(group->world->io);
}

static uint64_t group_now_ms(const muster_group *group)
{
    return job_clock_now_ms(io_clock(group->world->io));
}

uint64_t group_deadline(const muster_group *group, int64_t timeout_ms)
{
    return group_now_ms(group) + timeout_or(timeout_ms, group->world->timeout_ms);
}

uint32_t group_left_ms(const muster_group *group, uint64_t deadline_ms)
{
    uint64_t now_ms = group_now_ms(group);
    return (uint32_t)MIN(deadline_ms - MIN(now_ms, deadline_ms), WAIT_FOREVER - 1);
}

bool group_is_interrupted(const muster_group *group)
{
    return io_is_interrupted(group->world->io);
}

void group_init(muster_group *group, struct world *world, enum group_origin origin, uint32_t rank,
                uint32_t size)
{
    *group =
        (muster_group){.world = world, .origin = origin, .rank = rank, .size = size, .base = group};
    list_init(&group->resources);
    list_init(&group->link);
}

static muster_group *group_new(struct world *world, enum group_origin origin, const char *name,
                               uint32_t rank, uint32_t size)
{
    muster_group *group = malloc(sizeof *group);
    char *copy = strndup(name, LONGEST_NAME);
    if (group == NULL || copy == NULL) {
        free(group);
        free(copy);
        return NULL;
    }
    group_init(group, world, origin, rank, size);
    group->name = copy;
    return group;
}

static void release_in_store(struct world *world, uint64_t id, uint32_t rank)
{
    Wire__Release release = WIRE__RELEASE__INIT;
    release.id = id;
    release.n_ranks = 1;
    release.ranks = &rank;
    Wire__Request request = world_request(world, WIRE__REQUEST__OP_RELEASE, WAIT_FOREVER);
    request.release = &release;
    io_post(world->io, &request);
}

muster_group *group_new_stored(struct world *world, enum group_origin origin, const char *name,
                               uint64_t id, uint32_t rank, uint32_t size)
{
    muster_group *group = group_new(world, origin, name, rank, size);
    if (group == NULL) {
        release_in_store(world, id, rank);
        return NULL;
    }
    group->id = id;
    group_lock(group);
    list_append(&world->groups, &group->link);
    group_unlock(group);
    return group;
}

/* Turns ranks of `group` into ranks of the stored group or world behind it. */
static bool rebase(const muster_group *group, const struct ranks *ranks, struct ranks *in_base)
{
    *in_base = (struct ranks){0};
    ranks_add_picked(
        in_base, group->origin == GROUP_SELECTED ? &group->selection : RANK_RANGE(0, group->size),
        ranks);
    return !in_base->incomplete;
}

muster_status group_select(muster_group *parent, const struct ranks *ranks, const char *name,
                           muster_group **group, muster_error *error)
{
    *group = NULL;
    int32_t rank = ranks_index(ranks, parent->rank);
    if (rank < 0) {
        return error_set(error, MUSTER_INVALID, "group %s does not include the caller, rank %u",
                         QUOTED(name), parent->rank);
    }
    muster_group *made =
        group_new(parent->world, GROUP_SELECTED, name, (uint32_t)rank, ranks->count);
    if (made == NULL || !rebase(parent, ranks, &made->selection)) {
        group_destroy(made);
        return error_no_memory(error);
    }
    made->base = parent->base;
    made->id = parent->id;
    *group = made;
    return MUSTER_OK;
}

void group_release_resources(muster_group *group)
{
    for (;;) {
        group_lock(group);
        struct resource *newest = LIST_BACK(&group->resources, struct resource, link);
        group_unlock(group);
        if (newest == NULL) {
            return;
        }
        newest->release(newest);
    }
}

void group_destroy(muster_group *group)
{
    if (group == NULL) {
        return;
    }
    group_release_resources(group);
    group_lock(group);
    list_remove(&group->link);
    group_unlock(group);
    if (group->origin != GROUP_SELECTED && !group->world->leaving) {
        release_in_store(group->world, group->id, group->rank);
    }
    ranks_free(&group->selection);
    ranks_free(&group->members);
    free(group->name);
    free(group);
}

void muster_group_free(muster_group *group)
{
    if (group != NULL && group->origin != GROUP_WORLD && group->origin != GROUP_SELECTED &&
        !group_is_inherited(group)) {
        group_destroy(group);
    }
}

static muster_status read_members(const Wire__Reply *reply, void *out, muster_error *error)
{
    struct ranks members;
    if (!ranks_from_wire(reply->ranks, INT32_MAX, &members)) {
        return error_bad_reply(error);
    }
    *(struct ranks *)out = ranks_copy(&members);
    return MUSTER_OK;
}

static muster_status list_members(muster_group *group, struct ranks *members, muster_error *error)
{
    if (group->origin == GROUP_WORLD) {
        ranks_add_range(members, 0, group->size);
        return MUSTER_OK;
    }
    if (group->origin == GROUP_SELECTED) {
        ranks_add_picked(members, &group->base->members, &group->selection);
        return MUSTER_OK;
    }
    Wire__GroupQuery query = WIRE__GROUP_QUERY__INIT;
    query.id = group->id;
    Wire__Request request =
        world_request(group->world, WIRE__REQUEST__OP_MEMBERS, group->world->timeout_ms);
    request.members = &query;
    return io_call(group->world->io, NULL, &request, read_members, members, error);
}

/* The base of a selection must have been loaded first. Once loaded, a list never changes. */
static muster_status load_members(muster_group *group, muster_error *error)
{
    group_lock(group);
    bool loaded = group->members.count > 0;
    group_unlock(group);
    if (loaded) {
        return MUSTER_OK;
    }
    struct ranks members = {0};
    muster_status status = list_members(group, &members, error);
    if (status == MUSTER_OK && members.count != group->size) {
        status = members.incomplete ? error_no_memory(error) : error_bad_reply(error);
    }
    group_lock(group);
    if (status == MUSTER_OK && group->members.count == 0) {
        group->members = members;
        members = (struct ranks){0};
    }
    group_unlock(group);
    ranks_free(&members);
    return status;
}

muster_status group_members(muster_group *group, const struct ranks **members, muster_error *error)
{
    muster_status status = load_members(group->base, error);
    status = status != MUSTER_OK ? status : load_members(group, error);
    *members = status == MUSTER_OK ? &group->members : NULL;
    return status;
}

int muster_rank(const muster_group *group)
{
    return (int)group->rank;
}

int muster_size(const muster_group *group)
{
    return (int)group->size;
}

const char *muster_group_name(const muster_group *group)
{
    return group->name;
}

muster_status muster_group_ranks(muster_group *group, int *ranks, muster_error *error)
{
    const struct ranks *members = NULL;
    muster_status status = group_members(group, &members, error);
    if (members != NULL) {
        RANKS_EACH (each, members) {
            *ranks++ = (int)each.rank;
        }
    }
    return status;
}

muster_status muster_translate_rank(muster_group *from, int rank, muster_group *to, int *translated,
                                    muster_error *error)
{
    *translated = -1;
    if (from->world != to->world) {
        return error_set(error, MUSTER_INVALID, "groups %s and %s belong to different joins",
                         QUOTED(from->name), QUOTED(to->name));
    }
    if (rank < 0 || rank >= muster_size(from)) {
        return error_set(error, MUSTER_INVALID,
                         "rank %d is out of range for group %s; give 0 to %d", rank,
                         QUOTED(from->name), muster_size(from) - 1);
    }
    const struct ranks *source = NULL;
    const struct ranks *target = NULL;
    muster_status status = group_members(from, &source, error);
    status = status != MUSTER_OK ? status : group_members(to, &target, error);
    if (status == MUSTER_OK) {
        *translated = ranks_index(target, ranks_at(source, (uint32_t)rank));
    }
    return status;
}

/* Returns the newest group of that name. A NULL name matches any. */
static muster_group *find_named(const muster_group *any, const char *name)
{
    muster_group *found = NULL;
    group_lock(any);
    LIST_EACH (muster_group, group, &any->world->groups, link) {
        bool suits = name == NULL || strcmp(group->name, name) == 0;
        found = group->origin == GROUP_NAMED && suits ? group : found;
    }
    group_unlock(any);
    return found;
}

void group_free_named(muster_group *any)
{
    muster_group *world = muster_world(any);
    for (muster_group *group = NULL; (group = find_named(world, NULL)) != NULL;) {
        group_destroy(group);
    }
}

muster_status muster_group_find(muster_group *any, const char *name, muster_group **group,
                                muster_error *error)
{
    *group = find_named(any, wire_string(name));
    return *group != NULL
               ? MUSTER_OK
               : error_set(
                     error, MUSTER_NOT_FOUND,
                     "this rank has no group named %s; make it with muster_group_create() first",
                     QUOTED(wire_string(name)));
}
