/* Calls that wait on keys: parking them, waking them, and failing them with a diagnosis. */
#pragma once

#include "server/core/call.h"
#include "server/core/keys/keyspace.h"

enum key_wait_kind {
    KEY_GET,
    KEY_WAIT,
    KEY_WAIT_OR_QUEUE,
    KEY_WATCH,
    KEY_POP,
    KEY_MEET,
    KEY_COUNTED_MEET,
};

/* Links a waiter into the wait queue of one of its keys. */
struct wait_link {
    struct list in_entry;
    struct entry *entry;
    struct waiter *waiter;
    bool satisfied;
};

struct waiter {
    struct call *call;
    struct keyspace *space;
    struct list in_space, in_ready;
    enum key_wait_kind kind;
    bool wants_lease;
    int32_t asker; /* A world rank, or -1. */
    int64_t size;  /* The number of callers that a Meet waits for. */
    size_t unsatisfied;
    size_t link_count;
    struct wait_link links[];
};

/* Parks the call until its keys allow an answer. The caller has checked that they do not yet. */
void key_wait_start(struct call *call, const Wire__Request *request, struct keyspace *space,
                    enum key_wait_kind kind, const ProtobufCBinaryData *keys, size_t count);

/* Each wakes the waiters that the change satisfies. The caller must have pinned the entry. */
void key_wait_value_changed(struct entry *entry);
void key_wait_item_pushed(struct entry *entry);
void key_wait_end_meeting(struct entry *entry);

/* These answer a get, a wait or a watch, whether it has waited or not. */
void key_answer_get(struct call *call, const struct keyspace *space,
                    const ProtobufCBinaryData *keys, size_t count);
void key_answer_wait(struct call *call, const struct entry *only); /* NULL for several keys. */
void key_answer_watch(struct call *call, const struct entry *entry);

/* Answers every waiter with `outcome`, or only the members' waiters. */
void key_waits_fail(struct keyspace *space, struct outcome *outcome, bool members_only);

/* Stops attributing the session's waits to ranks, because it no longer holds any. */
void key_waits_disown(struct session *session);

/* Attributes each wait to the first rank of its process, which now has `threads` ranks. */
void key_waits_renumber(struct keyspace *space, uint32_t threads);

/* Returns the call's waiter, or NULL if the call is not parked on keys or is only a watch. */
const struct waiter *key_waiter(const struct call *call);

/* Returns the first entry that the waiter still lacks. */
struct entry *waiter_entry(const struct waiter *waiter);

/* Returns a phrase such as `key "ready"` or `barrier "sync" (3 of 4 waiting)`. */
struct phrase phrase_waiter(const struct waiter *waiter);
