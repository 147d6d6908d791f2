/*
 * The store as a deterministic state machine. It touches no socket, file or clock: the caller
 * feeds it requests and the time, and takes replies out. The same inputs give the same replies.
 */
#pragma once

#include "base/hash.h"
#include "base/list.h"
#include "proto/message.h"
#include "server/core/batch.h"

struct core;

/* docs/limits.md explains each. */
struct core_limits {
    uint64_t key_bytes, value_bytes, reply_bytes;
    uint64_t calls; /* That one session may leave waiting or unacknowledged. */

    /* For each job. */
    uint64_t world_size, job_keys, job_bytes, groups, waits, sessions;

    /* For the store. A job gets a share of the last three. */
    uint64_t jobs, memory_bytes, connections;
    uint64_t journal_bytes; /* 0 leaves it to core_note_capacity(). */

    /* The caller enforces these. The core tells clients the first. */
    uint64_t frame_bytes;
    uint32_t handshake_ms, frame_ms, stall_ms;
};

extern const struct core_limits CORE_DEFAULT_LIMITS;

enum core_durability {
    CORE_VOLATILE,
    CORE_DURABLE, /* A reply waits until the changes before it are committed. */
    CORE_SHARED,  /* It waits for a commit in any case, which proves that this store still leads. */
};

struct core_config {
    struct hash_key seed; /* Secret. It keys the hash tables and yields every random id. */
    struct core_limits limits;
    enum core_durability durability;
    uint32_t job_ttl_ms;       /* 0 keeps a job's keys for ever. */
    const char *torch_job;     /* The job of --torch-listen, or NULL. Not copied. */
    uint64_t sockets, backlog; /* What the system allows. Only status looks at them. */
    const char *only_job;      /* For a launcher's private store; else NULL. Not copied. */
    bool loopback_only;        /* No other host can connect. Only messages look at it. */

    /* Optional. Told what an operator would want in a log, already escaped. */
    void (*report)(void *context, bool bad_news, const char *message);
    void *context;
};

/* The core's end of a connection. Start one with `= {0}`; it must not move. */
struct peer {
    struct session *session;
    const char *watched_job; /* The caller sets it before an onlooker's hello; see budget.h. */
    /* The caller sets this too: the store is private and has no token, and the client is not its
     * user on its host. It may only join as one of the job's launchers, and has no other right
     * until then. */
    bool guest;
    bool dismissed, delayed;
    struct list in_dismissed;
    struct blob *farewell;
    struct charge buffers;
    uint64_t ticket; /* The batch that the farewell waits for, or 0. */
};

struct core_reply {
    struct peer *peer;
    uint64_t id;
    struct blob *body; /* An encoded Reply without its id. The caller drops it. */
    bool last;         /* Close the connection after sending `body`, which may then be NULL. */
};

/* Time counts from the store's start, which may be before this core's. NULL without memory. */
struct core *core_new(const struct core_config *config, uint64_t now_ms);

/* Sets `loopback_only`, which is known only once the sockets are open. */
void core_note_loopback_only(struct core *core);

/* Every peer must have been disconnected. Accepts NULL. */
void core_free(struct core *core);

/* Sets the time, which never goes back, and acts on every deadline that has passed. */
void core_advance(struct core *core, uint64_t now_ms);

/*
 * Works out what the departures since the last call mean for those who stay. That takes time in
 * proportion to their jobs, so call it after a turn's requests, and not after each.
 */
void core_end_turn(struct core *core);

/* When either of those next has work, or UINT64_MAX. It may be the present. */
uint64_t core_next_deadline(const struct core *core);

void core_receive(struct core *core, struct peer *peer, const Wire__Request *request);

/*
 * In place of a Hello, for protocols that have none: the session has no lease, keeps no replies
 * for resending, and ends with its connection. On failure the peer is dismissed.
 */
void core_admit(struct core *core, struct peer *peer, const char *job);

/*
 * Clients are queueing to be let in, and a disconnected session's may be among them. For a moment
 * such sessions outlast their leases, though by no more than the limit on a handshake.
 */
void core_note_crowd(struct core *core);

/* Bytes have moved that no request has come of yet. That renews the lease as a request would. */
void core_note_life(struct core *core, struct peer *peer);

/* Whether the store is putting off the peer's input. That time does not count as its silence. */
void core_note_delay(struct core *core, struct peer *peer, bool delayed);

/* Ends a connection from outside, with an error as its last reply. */
void core_dismiss(struct core *core, struct peer *peer, Wire__Code code, const char *message);

/* Counts the connection's buffers against its job. If they have grown too much, dismisses it. */
void core_charge_buffers(struct core *core, struct peer *peer, size_t bytes);

/* The name of the peer's job, which may be empty. NULL while it has no session. */
const char *core_job_of(const struct peer *peer);

/* The bytes that count against the limit on memory. */
uint64_t core_memory(const struct core *core);

/* The connection is gone. The core keeps no pointer to `peer`. */
void core_disconnect(struct core *core, struct peer *peer);

/* Takes the next reply. Jobs take turns, and each session's replies keep their order. */
bool core_next_reply(struct core *core, struct core_reply *reply);

/* Takes the next reply of the peer's own job, out of turn, if it is for that peer. Never a last. */
bool core_next_reply_to(struct peer *peer, struct core_reply *reply);
