/*
 * The instances of collectives under one name on one group.
 *
 * Instances are numbered, and each member has a count of those that it has joined, so its next
 * call is for the instance of that number. One that completes is forgotten. One that fails stays,
 * as a count, until every living member has heard of it. A channel without instances is freed.
 */
#pragma once

#include "server/core/groups/group.h"

/* A group as a request names it: the world or a stored group, or a selection from either. */
struct roster {
    struct group *base; /* NULL for the world. */
    struct ranks selection;
    uint32_t size;
};

/* Failures that a member had heard of when a restart took it back to an earlier, open instance. */
struct heard {
    uint32_t rank, number, count;
};

/* For qsort() and bsearch(). */
int compare_heard(const void *left, const void *right);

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
    struct heard *heard; /* Sorted. A member passes over these when it comes to them again. */
    size_t heard_count;
};

/* One member's part in a split. */
struct ballot {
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
    struct timer deadline;     /* The earliest of its calls'. */
    uint32_t timeout_ms;       /* Of that call. */
    uint32_t arrived, excused; /* Only a shrink excuses members, for being gone. */
    struct list calls;
    struct finish finish;
    struct slots offered;
    struct ballot *ballots; /* Splits only: one for each member. */

    /* Once it has failed, it stands for `span` failures of one kind in a row. */
    struct outcome *failure;
    uint32_t span;
    uint64_t owed; /* Calls that will still be answered with it. */
};

/* `group` may be NULL, for the world. The roster borrows from it. */
bool roster_read(const struct generation *generation, const Wire__Group *group,
                 struct roster *roster, struct text *why);
uint32_t roster_member(const struct roster *roster, uint32_t rank);

/* Finds or makes one. NULL if the roster names a rank twice, which sets `repeats`, or without
 * memory. */
struct channel *channel_get(struct generation *generation, const struct roster *roster,
                            const char *name, bool creation, const char *label, bool *repeats);

/* Whether the roster is written just as the one that the channel was made from. */
bool channel_came_from(const struct channel *channel, const struct roster *roster);

/* Frees the channel if it has no instances. */
void channel_prune(struct channel *channel);

/* Answers every waiting call with `outcome`, and frees the channel. */
void channel_clear(struct channel *channel, struct outcome *outcome);

/* Whether the member has died, left or released the group. */
bool channel_has_lost(const struct channel *channel, uint32_t rank);

/* Takes over `heard`. False unless each is within a failed instance. */
bool channel_restore_heard(struct channel *channel, struct heard *heard, size_t count);

/* The instance that has this number, or stands for it. NULL if there is none. */
struct instance *channel_instance(const struct channel *channel, uint32_t number);

/* The instance that the member's next call is for. NULL if that is yet to be opened. */
struct instance *channel_due(const struct channel *channel, uint32_t rank);

/* NULL without memory. */
struct instance *instance_open(struct channel *channel, const Wire__Arrive *arrive);

/* Adds a failed one after the others. Gives up the share of `failure`. False without memory. */
bool instance_restore(struct channel *channel, const Stored__Channel__Failure *stored,
                      struct outcome *failure);

static inline bool instance_has(const struct instance *instance, uint32_t rank)
{
    return instance->channel->joined[rank] > instance->number;
}

/* Counts its memory anew. */
void instance_charge(struct instance *instance);

/* Brings the deadline forward, if this timeout ends sooner. */
void instance_limit(struct instance *instance, uint32_t timeout_ms);

/* Counts the member in. channel_prune() must follow. */
void instance_join(struct instance *instance, uint32_t rank);

/*
 * These three may free the instance, and never the channel. The first gives up the caller's
 * share of `failure`; the second completes or fails an instance if its members allow or demand it.
 */
void instance_fail(struct instance *instance, struct outcome *failure);
void instance_review(struct instance *instance, bool recount);
void instance_answer_latecomer(struct instance *instance, struct call *call);

/* Applies departures and releases to every channel. */
void channels_sweep(struct generation *generation);

/* Answers every waiting call with `outcome`, and forgets all. */
void channels_clear(struct generation *generation, struct outcome *outcome);
