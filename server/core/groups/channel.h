/*
 * A channel holds the instances of collectives under one name on one group.
 *
 * Instances are numbered, and each member has a count of those that it has joined, so its next call
 * is for the instance of that number. An instance that completes is freed. One that fails stays
 * until every living member has been told. A channel without instances is freed.
 */
#pragma once

#include "server/core/groups/group.h"

/* A group as a request names it: the world or a stored group, or a selection from either. */
struct group_ref {
    struct group *base; /* NULL for the world. */
    struct ranks selection;
    uint32_t size;
};

/*
 * A run of failures that a member had already been told of when the store restarted, and took it
 * back to an earlier instance that was still open.
 */
struct seen_failure {
    uint32_t rank, number, count;
};

/* For qsort() and bsearch(). */
int compare_seen_failures(const void *left, const void *right);

struct channel {
    struct generation *generation;
    struct table_link by_key;
    struct list in_generation;
    const char *name;
    const char *label; /* The group's name, for messages. */
    bool creation;
    struct charge charge;

    struct group *base;
    struct ranks selection;
    uint32_t size;
    uint32_t *members; /* World ranks. */
    uint32_t *in_base; /* Ranks in `base`. The same array as `members` for the world. */
    uint32_t *joined;
    struct list instances; /* Oldest first. */

    struct record record;
    bool has_failed;
    /* Sorted. A member skips these failures when it reaches them again. */
    struct seen_failure *seen;
    size_t seen_count;
};

/* One member's arguments to a split. */
struct split_entry {
    int32_t color, key;
    uint32_t rank;
    uint32_t list; /* In a split by lists: 1 + the index of the slot whose list binds it. */
};

enum instance_state {
    INSTANCE_OPEN,
    INSTANCE_FAILED, /* It stays until every living member has been told. */
    INSTANCE_CLOSED, /* It has completed, or its channel is cleared. It is freed at once. */
    INSTANCE_STATES
};

struct instance {
    enum instance_state state;
    struct channel *channel;
    struct list in_channel;
    uint32_t number;
    struct charge charge;

    /* While it is open: */
    Wire__Arrive__Kind kind;
    char *terms;
    uint32_t opener; /* The world rank whose kind and terms these are. */
    uint64_t since_ms;
    struct timer deadline;     /* The earliest of its calls' deadlines. */
    uint32_t timeout_ms;       /* The timeout of that earliest call. */
    uint32_t arrived, excused; /* Only a shrink excuses members, for being gone. */
    struct list calls;
    struct last_arrival last_arrival;
    struct slots offered;
    struct split_entry *entries; /* Splits only: one for each member. */

    /* A failed instance stands for `span` consecutive failures with the same code. */
    struct outcome *failure;
    uint32_t span;
    uint64_t owed; /* How many more calls will be answered with `failure`. */
};

/* Resolves `group`, which is NULL for the world. The result borrows from it. */
bool group_ref_read(const struct generation *generation, const Wire__Group *group,
                    struct group_ref *ref, struct text *why);
uint32_t group_ref_member(const struct group_ref *ref, uint32_t rank);

/*
 * Finds or makes a channel. Returns NULL if out of memory, or if the group names a rank twice,
 * which sets `repeats`.
 */
struct channel *channel_get(struct generation *generation, const struct group_ref *ref,
                            const char *name, bool creation, const char *label, bool *repeats);

/* Returns whether the group is spelled exactly like the one that the channel was made from. */
bool channel_came_from(const struct channel *channel, const struct group_ref *ref);

/* Frees the channel if it has no instances. */
void channel_prune(struct channel *channel);

/* Answers every waiting call with `outcome`, and frees the channel. */
void channel_clear(struct channel *channel, struct outcome *outcome);

/* Returns whether the member has died, left or released the group. */
bool channel_has_lost(const struct channel *channel, uint32_t rank);

/* Takes over the array. Returns false unless each entry lies within a failed instance. */
bool channel_restore_seen(struct channel *channel, struct seen_failure *seen, size_t count);

/* Returns the instance that has this number or spans it, or NULL. */
struct instance *channel_instance(const struct channel *channel, uint32_t number);

/* Returns the instance that the member's next call is for, or NULL if that is not open yet. */
struct instance *channel_due(const struct channel *channel, uint32_t rank);

/* Returns NULL if out of memory. */
struct instance *instance_open(struct channel *channel, const Wire__Arrive *arrive);

/*
 * Appends a failed instance from the journal, and takes over `failure`. Returns false if out of
 * memory.
 */
bool instance_restore(struct channel *channel, const Stored__Channel__Failure *stored,
                      struct outcome *failure);

static inline bool instance_has(const struct instance *instance, uint32_t rank)
{
    return instance->channel->joined[rank] > instance->number;
}

/* Updates the charge for the instance's memory. */
void instance_charge(struct instance *instance);

/* Brings the deadline forward, if this timeout ends sooner. */
void instance_limit(struct instance *instance, uint32_t timeout_ms);

/* Counts the member as arrived. channel_prune() must follow. */
void instance_join(struct instance *instance, uint32_t rank);

/*
 * These three may free the instance, but never the channel. instance_fail() takes over the
 * reference to `failure`. instance_review() completes the instance if all members have arrived, and
 * fails it if one is gone.
 */
void instance_fail(struct instance *instance, struct outcome *failure);
void instance_review(struct instance *instance, bool recount);
void instance_answer_latecomer(struct instance *instance, struct call *call);

/* Applies departures and releases to every channel. */
void channels_sweep(struct generation *generation);

/* Answers every waiting call with `outcome`, and frees every channel. */
void channels_clear(struct generation *generation, struct outcome *outcome);
