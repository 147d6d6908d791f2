/*
 * Read leases, under which a gateway answers its workers' reads of a key that was written once.
 *
 * A change to such a key takes effect at once, but recalls all the job's leases, and no reply
 * leaves the job until they are back or have run out. So nobody sees the change while a gateway
 * may still give the old value, and no request has to be put off.
 */
#pragma once

#include "server/core/call.h"

struct entry;
struct job;

struct read_leases {
    uint64_t epoch;           /* An epoch ends when a key that was leased in it changes. */
    struct list holders;      /* Sessions. */
    bool has_unknown_holders; /* Some holders cannot be asked, so their leases must expire. */
    bool is_newly_granted;
    struct timer expiry; /* Set while any lease may be out. */
    uint64_t recalled_ms, backoff_until_ms;
};

void read_leases_init(struct read_leases *leases);

/* Answers with the entry's value and a lease on it. Returns false if the call may have no lease. */
bool read_leases_answer(struct call *call, struct entry *entry);

/*
 * Recalls the leases if the entry has one. Call it before the entry changes, and before the reply
 * to that change.
 */
void read_leases_recall(const struct entry *entry);

void read_leases_on_returned(struct session *session, uint64_t epoch);
void read_leases_on_session_end(struct session *session);

/* Assumes that the previous store has leased every key of the running generation. */
void read_leases_on_load(struct job *job, bool was_recalling);
