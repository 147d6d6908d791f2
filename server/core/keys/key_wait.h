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

struct hook {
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
    int64_t size;  /* Of a meeting. */
    size_t unsatisfied;
    size_t hook_count;
    struct hook hooks[];
};

/* Parks the call until its keys allow an answer. It must be unable to have one now. */
void key_wait_start(struct call *call, const Wire__Request *request, struct keyspace *space,
                    enum key_wait_kind kind, const ProtobufCBinaryData *keys, size_t count);

/* Each wakes whom the change concerns. The caller has the entry pinned. */
void key_wait_value_changed(struct entry *entry);
void key_wait_item_pushed(struct entry *entry);
void key_wait_end_meeting(struct entry *entry);

/* The replies that a woken call gets, for those that need not wait. */
void key_answer_get(struct call *call, const struct keyspace *space,
                    const ProtobufCBinaryData *keys, size_t count);
void key_answer_watch(struct call *call, const struct entry *entry);

/* Answers every waiter, or those that belong to members. */
void key_waits_fail(struct keyspace *space, struct outcome *outcome, bool members_only);

/* The session no longer holds ranks, so its waits speak for none. */
void key_waits_disown(struct session *session);

/* Each process has become `threads` ranks, and its waits speak for the first of them. */
void key_waits_renumber(struct keyspace *space, uint32_t threads);

/* The waiter behind a call. NULL if it is not parked on keys, or only watches. */
const struct waiter *key_waiter(const struct call *call);

/* The first entry that the waiter lacks. */
struct entry *waiter_entry(const struct waiter *waiter);

/* Such as `key "ready"` or `barrier "sync" (3 of 4 arrived)`. */
struct phrase phrase_waiter(const struct waiter *waiter);
