/*
 * What each job uses of the store, and whether it may have more.
 *
 * Objects are counted where they are made and freed, so a core that was loaded from a journal
 * counts as the one that wrote it did. Checks stand apart from that, in the handlers: a journal
 * loads whatever the limits now are.
 */
#pragma once

#include "base/tally.h"
#include "base/text.h"

struct core;

enum {
    /* What an object takes beside its own bytes, in the allocator and in hash tables. */
    OVERHEAD_BYTES = 48
};

/*
 * A job gets a share, in sixteenths, of the memory that the others leave, so it can never take the
 * last of it. One that has stored all it may can therefore still read, wait and delete. The same
 * goes for the journal.
 */
enum share {
    SHARE_STRANGERS = 1, /* For all connections that have yet to say hello. */
    SHARE_CACHING = 4,   /* What only makes replies cheaper. */
    SHARE_STORING = 8,   /* Keys and queues. */
    SHARE_WORKING = 12,  /* Waits, collectives, groups and replies. */
    SHARE_UTMOST = 14,   /* Clients and their buffers. Beyond it, connections are closed. */
};

/* A job's, its onlookers', or that of all the other sessions that named no job. */
struct budget {
    struct core *core;
    const char *job; /* NULL for none. */
    bool of_onlookers;
    struct tally *memory;
    struct tally *key_memory;    /* The part that keys and queues take. */
    uint64_t keys, stored_bytes; /* A queue's item counts as a key with a value. */
    uint64_t sessions, connections, groups, waits;
};

/* False without memory. */
bool budget_init(struct budget *budget, struct core *core, const char *job);
void budget_free(struct budget *budget);

/*
 * Onlookers have a job's token but only watch. They pay from a budget of their own, so that they
 * can use up neither the job's nor the operator's. It is made on demand; NULL without memory.
 */
struct budget *budget_of_onlookers(struct core *core, const char *job);

/* Frees it, if it is the onlookers' and none of them is left. */
void budget_review(struct budget *budget);

/* Counts a key or an item of so many bytes in, or with a `sign` of -1, out. */
void budget_count_key(struct budget *budget, uint64_t bytes, int64_t sign);

bool budget_has_room(const struct budget *budget, uint64_t bytes, enum share share);

/* Each of these refusals names its limit and the flag that sets it. */
bool budget_check_memory(const struct budget *budget, uint64_t bytes, enum share share,
                         struct text *why);
bool budget_check_journal(const struct budget *budget, uint64_t bytes, enum share share,
                          struct text *why);
bool budget_check_keys(const struct budget *budget, uint64_t keys, int64_t bytes, struct text *why);
bool budget_check_groups(const struct budget *budget, uint64_t groups, struct text *why);
bool budget_check_waits(const struct budget *budget, uint64_t waits, struct text *why);
bool budget_check_connection(const struct budget *budget, bool resuming, struct text *why);

/* One more session of job `name`, which may be new or empty. `watched_job` is its peer's. */
bool budget_check_newcomer(struct core *core, const char *name, const char *watched_job,
                           struct text *why);
