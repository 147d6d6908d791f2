/* Groups that the store made and holds: the results of splits, shrinks and named creations. */
#pragma once

#include "server/core/members/generation.h"

enum {
    MOST_MESHES = 16
};

struct group {
    struct generation *generation;
    uint64_t id;
    struct table_link by_id, by_name;
    struct list in_generation;
    struct record record;
    char *name; /* The user's name for it if `named`, and else a description. */
    bool named;
    struct charge charge;

    uint32_t size;
    uint32_t holder; /* The first member that may still hold the group. */
    /* The channels on this group. They read `released`, so they keep it from being freed. */
    uint32_t channels;
    bool *released, any_released;
    struct outcome *listing; /* The cached reply to a Members request. */
    uint32_t members[];      /* World ranks. */
};

/* A mesh that some group has opened, kept only for status. */
struct mesh {
    struct list in_generation;
    const char *shape, *group;
    struct ranks ranks;
    char names[];
};

/* Returns the memory that a group takes, without its name. */
size_t group_memory(uint32_t size);

/* Makes a group, whose `members` the caller fills. Returns NULL if out of memory. */
struct group *group_new(struct generation *generation, uint64_t id, const char *name, bool named,
                        uint32_t size);
void group_free(struct group *group);
void group_free_if_unused(struct group *group);

static inline bool group_is_held_by(const struct group *group, uint32_t rank)
{
    return !group->released[rank] && generation_is_alive(group->generation, group->members[rank]);
}

/* Notes that the member has freed the group. */
void group_let_go(struct group *group, uint32_t rank);

struct group *group_find(const struct generation *generation, uint64_t id);
struct group *group_find_named(const struct generation *generation, const char *name);

void group_members(struct call *call, const Wire__Request *request);
void group_release(struct call *call, const Wire__Request *request);

/*
 * Remembers a mesh for status, unless it is known or too many are. Returns false if out of memory.
 */
bool mesh_record(struct generation *generation, const char *shape, const char *group,
                 const uint32_t *members, uint32_t size);

/* Frees the groups whose last holders are gone. */
void groups_sweep(struct generation *generation);

/* Frees every group and mesh. Call channels_clear() first. */
void groups_clear(struct generation *generation);
