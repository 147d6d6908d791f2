/* The inside of a muster_group, and what the rest of the SDK may do with one. */
#pragma once

#include <stdatomic.h>

#include "base/list.h"
#include "base/ranks.h"
#include "sdk/binding.h"

/* Something made on a group, such as a mesh or a communicator, that cannot outlive it. */
struct resource {
    struct list link;
    /*
     * Frees the object, and so calls group_remove_resource(). Runs without the lock, newest first.
     */
    void (*release)(struct resource *resource);
};

enum group_origin {
    GROUP_WORLD,
    GROUP_SPLIT, /* From a split or a shrink. */
    GROUP_NAMED,
    GROUP_SELECTED, /* A subset made locally, which the store does not hold. */
};

struct muster_group {
    struct world *world;
    enum group_origin origin;
    uint32_t rank, size;
    char *name;
    struct list resources; /* Under group_lock(). */

    /* The rest belongs to group.c and collective.c. */
    struct list link;
    muster_group *base;     /* The stored group, or world, that a selection is from. */
    uint64_t id;            /* The store's id of this group, or of its base. */
    struct ranks selection; /* Ranks in `base`. */
    struct ranks members;   /* World ranks; empty until asked for. */
};

/* One lock serves a whole world. Hold it briefly, and across no other call. */
void group_lock(const muster_group *group);
void group_unlock(const muster_group *group);

/* These take the lock themselves. */
void group_add_resource(muster_group *group, struct resource *resource);
void group_remove_resource(muster_group *group, struct resource *resource);

/*
 * Turns a caller's timeout, which may be MUSTER_DEFAULT_TIMEOUT, into a time on the job's clock,
 * and back. That clock stands still while an operator holds the job.
 */
uint64_t group_deadline(const muster_group *group, int64_t timeout_ms);
uint32_t group_left_ms(const muster_group *group, uint64_t deadline_ms);

/* Asks muster_config.interrupted. For loops that poll a collective library. */
bool group_is_interrupted(const muster_group *group);

/* Whether this is a forked child, where handles must be left alone. */
bool group_is_inherited(const muster_group *group);

/*
 * Makes a group of some of `parent`'s ranks without telling anyone. Selections of the same members
 * in the same order are one group to the store.
 *
 * `ranks` has no repeats and includes the caller. Free the result with group_destroy(), before
 * `parent`; muster_group_free() leaves it alone.
 */
muster_status group_select(muster_group *parent, const struct ranks *ranks, const char *name,
                           muster_group **group, muster_error *error);

/* Releases the group's resources, then frees it. Accepts NULL. */
void group_destroy(muster_group *group);

/* The members' world ranks, valid as long as the group. May ask the store, once. */
muster_status group_members(muster_group *group, const struct ranks **members, muster_error *error);

/* Frees the groups from muster_group_create(), newest first. */
void group_free_named(muster_group *any);

/* muster_allgather(), interrupted once another thread sets `*cancel`, which may be NULL. */
muster_status group_allgather(muster_group *group, const char *name, muster_view data,
                              int64_t timeout_ms, const atomic_bool *cancel, muster_list *received,
                              muster_error *error);

/*
 * The general collective: members offer values under numbered slots and get the slots that they
 * want. The reply doubles as a barrier, so one exchange bootstraps any number of communicators.
 */
struct exchange {
    const char *name;
    const char *terms; /* Members must agree on it, and a mismatch quotes it. May be NULL. */
    bool is_mesh;      /* `terms` is then the mesh's shape, such as "dp=2,tp=4". */
    const uint32_t *offers;
    const muster_view *values; /* One for each offer. */
    size_t offer_count;
    const uint32_t *wants;
    size_t want_count;
};

/* `received` gets one item for each want, in order; NULL data where nobody offered the slot. */
muster_status group_exchange(muster_group *group, const struct exchange *exchange,
                             uint64_t deadline_ms, muster_list *received, muster_error *error);
