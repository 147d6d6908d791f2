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
    uint64_t epoch;           /* It ends when a key changes that was leased in it. */
    struct list holders;      /* Sessions. */
    bool has_unknown_holders; /* Only time ends their leases. */
    bool is_newly_granted;
    struct timer expiry; /* Set while any lease may be out. */
    uint64_t recalled_ms, backoff_until_ms;
};

void read_leases_init(struct read_leases *leases);

/* Answers with the entry's value and a lease on it, if the call may have one. */
bool read_leases_answer(struct call *call, struct entry *entry);

/* Call it before an entry changes, and before the reply to that change. */
void read_leases_recall(const struct entry *entry);

void read_leases_on_returned(struct session *session, uint64_t epoch);
void read_leases_on_session_end(struct session *session);

/* The store before this one may have leased any key of the running generation. */
void read_leases_on_load(struct job *job, bool was_recalling);
