/*
 * Counts what each job uses of the store, and decides whether it may have more.
 *
 * Objects are counted where they are made and freed, so a core that was loaded from a journal has
 * the same counts as the one that wrote it. Only request handlers check the limits, so a journal
 * loads even if they have been lowered.
 */
#pragma once

#include "base/memory_counter.h"
#include "base/text.h"

struct core;

enum {
    /* The allocator and the hash tables add about this much to each object. */
    OVERHEAD_BYTES = 48
};

/*
 * A job gets a share, in sixteenths, of the memory that the other jobs leave, so it can never take
 * the last of it. Storing has a smaller share than working, so a job that has stored all it may can
 * still read, wait and delete. The journal is shared in the same way.
 */
enum share {
    SHARE_HANDSHAKES = 1,  /* For all connections that have yet to say hello. */
    SHARE_CACHING = 4,     /* Caches, which only make replies cheaper. */
    SHARE_STORING = 8,     /* Keys and queues. */
    SHARE_WORKING = 12,    /* Waits, collectives, groups and replies. */
    SHARE_HARD_LIMIT = 14, /* Clients and their buffers. Beyond it, connections are closed. */
};

/* The usage of one job, of that job's observers, or of all sessions that named no job. */
struct budget {
    struct core *core;
    const char *job; /* NULL for none. */
    bool of_observers;
    struct memory_counter *memory;
    struct memory_counter *key_memory; /* The part of `memory` that keys and queues take. */
    uint64_t keys, stored_bytes;       /* A queue's item counts as a key with a value. */
    uint64_t sessions, connections, groups, waits;
};

/* Returns false if out of memory. */
bool budget_init(struct budget *budget, struct core *core, const char *job);
void budget_free(struct budget *budget);

/*
 * Returns the budget of a job's observers, making it if needed, or NULL if out of memory. Observers
 * ("observers" in messages) have the job's token but only watch. They have a budget of their own,
 * so that they can use up neither the job's nor the operator's.
 */
struct budget *budget_of_observers(struct core *core, const char *job);

/* Frees an observers' budget that has no sessions left. Leaves any other budget alone. */
void budget_review(struct budget *budget);

/* Adds a key or a queue item of `bytes` to the counts, or subtracts it if `sign` is -1. */
void budget_count_key(struct budget *budget, uint64_t bytes, int64_t sign);

bool budget_has_room(const struct budget *budget, uint64_t bytes, enum share share);

/*
 * Each check returns false if the request is over a limit. `why` then names the limit and the flag
 * that sets it.
 */
bool budget_check_memory(const struct budget *budget, uint64_t bytes, enum share share,
                         struct text *why);
bool budget_check_journal(const struct budget *budget, uint64_t bytes, enum share share,
                          struct text *why);
bool budget_check_keys(const struct budget *budget, uint64_t keys, int64_t bytes, struct text *why);
bool budget_check_groups(const struct budget *budget, uint64_t groups, struct text *why);
bool budget_check_waits(const struct budget *budget, uint64_t waits, struct text *why);
bool budget_check_connection(const struct budget *budget, bool resuming, struct text *why);

/*
 * Checks that there is room for one more session of job `name`, which may be new or empty.
 * `watched_job` comes from the session's peer.
 */
bool budget_check_newcomer(struct core *core, const char *name, const char *watched_job,
                           struct text *why);
