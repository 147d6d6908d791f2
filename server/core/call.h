/*
 * One request, from its arrival until the client has its answer.
 *
 * A handler either answers the call or parks it. An answered call waits in its job's outbox.
 * Once sent it is freed, unless running it again would change something: then it is kept until
 * acknowledged, and a resend gets the same outcome.
 */
#pragma once

#include "base/list.h"
#include "base/table.h"
#include "server/core/budget.h"
#include "server/core/outcome.h"
#include "server/core/timer.h"

struct core;
struct core_reply;
struct call;

enum call_state {
    CALL_NEW, /* Its handler is running. */
    CALL_PARKED,
    CALL_ANSWERED,
    CALL_STATES
};

enum interruption {
    CALL_EXPIRED,   /* The handler must answer the call. */
    CALL_CANCELLED, /* The handler must answer the call. */
    /* The handler frees the call, so that a resend starts afresh, or leaves it parked. */
    CALL_DISCONNECTED,
    CALL_ORPHANED, /* The session is ending, and the handler must free the call. */
};

/* The callbacks of one kind of parked call. */
struct wait_type {
    void (*interrupt)(struct call *call, enum interruption why);
    void (*release)(void *wait); /* Optional. Runs when the call is answered or freed. */
};

/* The replies that wait to be sent to one job's clients, in order. */
struct outbox {
    struct list calls;
    struct list in_core;
    uint32_t pauses, resumes; /* Running totals. They differ during a pause. */
};

struct call {
    struct call_key {
        struct session *session;
        uint64_t id;
    } key;
    struct table_link by_id;
    struct list in_session;
    /* Links it into the outbox. While the call is parked, its handler may use this link. */
    struct list in_line;
    enum call_state state;
    bool kept;    /* Keep the call until the client acknowledges its reply. */
    bool awaited; /* Scratch: a resuming client still waits for this call. */
    struct outcome *outcome;
    struct charge charge;
    struct record record; /* A kept call is stored once it has had its effect. */
    uint64_t ticket;      /* The batch that its reply waits for. */
    /*
     * The outbox's `pauses` when the reply was queued. The reply waits until that many have ended.
     */
    uint32_t pauses;

    const struct wait_type *wait_type; /* NULL unless parked. */
    void *wait;
    struct timer deadline;
    uint64_t since_ms;
    uint32_t timeout_ms;
    int32_t canceller; /* The world rank behind CALL_CANCELLED, or -1. */

    /* The caller's part of a shared outcome: its ranks in a split, its wants in an exchange. */
    uint32_t *picks;
    size_t pick_count;
};

static inline struct session *call_session(const struct call *call)
{
    return call->key.session;
}

/* Makes a call, or returns NULL if out of memory. Id 0 makes a message that answers no request. */
struct call *call_new(struct session *session, uint64_t id, bool kept);
struct call *call_find(struct session *session, uint64_t id);
void call_free(struct call *call);

/* Checks the transition. Outside call.c, only the loader needs it. */
void call_set_state(struct call *call, enum call_state next);

/* Makes the call wait. `type->interrupt` runs if it times out, is cancelled or loses its client. */
void call_park(struct call *call, const struct wait_type *type, void *wait, uint32_t timeout_ms);

/*
 * Charges the budget for the call, its picks and its outcome, and for `wait_bytes` until it is
 * answered.
 */
void call_charge(struct call *call, size_t wait_bytes);

/* Stores a kept call that has had its effect, so that a resend finds it even after a restart. */
void call_touch(struct call *call);

/* Answers the call, and takes a new reference to `outcome`. NULL answers "out of memory". */
void call_answer(struct call *call, struct outcome *outcome);

/* These answer the call too. call_settle() takes over the caller's reference to `outcome`. */
void call_settle(struct call *call, struct outcome *outcome);
void call_succeed(struct call *call);
#define CALL_FAIL(call, code, ...)                                                                 \
    call_settle(call, outcome_failure(WIRE__CODE__##code, NULL, __VA_ARGS__))

/* Fails the call with the reason that a check gave. Returns false. */
bool call_refuse(struct call *call, Wire__Code code, const struct text *why);

/* Returns whether the caller's budget has room for `bytes`. If not, fails the call. */
bool call_check_memory(struct call *call, uint64_t bytes, enum share share);

/* Queues an answered call again, if it is not queued and its session is connected. */
void call_send(struct call *call);

void outbox_init(struct outbox *outbox);

/* Holds back the replies that are queued until outbox_resume(). Earlier replies are still sent. */
void outbox_pause(struct outbox *outbox);
void outbox_resume(struct core *core, struct outbox *outbox);

static inline bool outbox_is_paused(const struct outbox *outbox)
{
    return outbox->pauses != outbox->resumes;
}

/* Gives the replies that were waiting for the journal another turn. */
void outboxes_release(struct core *core);

/* These implement core_next_reply() and core_next_reply_to(). */
bool outbox_take(struct core *core, struct core_reply *reply);
bool outbox_take_for(struct session *session, struct core_reply *reply);
