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

/* `musterd --help` describes each. */
struct core_limits {
    uint64_t key_bytes, value_bytes, reply_bytes;
    uint64_t calls; /* The most requests that one session may leave waiting or unacknowledged. */

    /* These apply to each job. */
    uint64_t world_size, job_keys, job_bytes, groups, waits, sessions;

    /* These apply to the whole store. A job gets a share of the last three. */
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
    CORE_SHARED,  /* Every reply waits for a commit, which proves that this store still leads. */
};

struct core_config {
    struct hash_key seed; /* Secret. It keys the hash tables and yields every random id. */
    struct core_limits limits;
    enum core_durability durability;
    uint32_t job_ttl_ms;       /* 0 keeps a job's keys for ever. */
    const char *torch_job;     /* The job of --torch-listen, or NULL. Not copied. */
    uint64_t sockets, backlog; /* What the system allows. Only status looks at them. */
    const char *only_job;      /* The one job of a launcher's private store, or NULL. Not copied. */
    bool loopback_only;        /* No other host can connect. Only messages look at it. */

    /* Optional. Receives the lines for the operator's log, already escaped. */
    void (*report)(void *context, bool bad_news, const char *message);
    void *context;
};

/* The core's end of a connection. Initialise it with `= {0}`; it must not move. */
struct peer {
    struct session *session;
    /* If the client is an observer, the caller sets this before its hello. See budget.h. */
    const char *watched_job;
    /*
     * The caller sets this if the store is private and has no token, and the client is not the
     * store's user on its host. A guest may only join as one of the job's launchers, and has no
     * other right until it has.
     */
    bool guest;
    bool dismissed, delayed;
    struct list in_dismissed;
    struct blob *last_reply;
    struct charge buffers;
    uint64_t ticket; /* The batch that `last_reply` waits for, or 0. */
};

struct core_reply {
    struct peer *peer;
    uint64_t id;
    struct blob *body; /* An encoded Reply without its id. The caller drops it. */
    bool last;         /* Close the connection after sending `body`, which may then be NULL. */
};

/*
 * Makes a core, or returns NULL if out of memory. `now_ms` counts from the store's start, which may
 * be before this core's.
 */
struct core *core_new(const struct core_config *config, uint64_t now_ms);

/* Sets `loopback_only`, which is known only once the sockets are open. */
void core_note_loopback_only(struct core *core);

/* Tells a private store that it is about to end, however its job stands. */
void core_note_closing(struct core *core);

/* Frees the core, which may be NULL. Every peer must have been disconnected. */
void core_free(struct core *core);

/* Sets the time, which never goes back, and acts on every deadline that has passed. */
void core_advance(struct core *core, uint64_t now_ms);

/*
 * Applies the departures since the last call to the members that stay. That takes time in
 * proportion to the size of their jobs, so call it once after a turn's requests.
 */
void core_end_turn(struct core *core);

/* Returns when core_advance() or core_end_turn() next has work, or UINT64_MAX. It may be now. */
uint64_t core_next_deadline(const struct core *core);

/* Returns whether the peer, which has a session, is a guest that has not joined the job. */
bool core_is_stranger(const struct peer *peer);

/*
 * Returns whether the peer, which has a session, is a guest that may not send this request. The
 * caller must then leave it to core_receive(), which refuses it.
 */
bool core_bars(const struct peer *peer, const Wire__Request *request);

/* Handles one request. Its reply, now or later, comes out of core_next_reply(). */
void core_receive(struct core *core, struct peer *peer, const Wire__Request *request);

/*
 * Gives the peer a session without a Hello, for protocols that have none. The session has no lease,
 * keeps no replies for resending, and ends with its connection. On failure the peer is dismissed.
 */
void core_admit(struct core *core, struct peer *peer, const char *job);

/*
 * Tells the core that connections are waiting to be accepted. A disconnected session's client may
 * be among them, so such sessions briefly outlast their leases, by at most the handshake limit.
 */
void core_note_backlog(struct core *core);

/* Renews the peer's lease because bytes have moved, although no whole request has arrived. */
void core_note_activity(struct core *core, struct peer *peer);

/*
 * Tells the core whether the store is putting off reading from the peer. That time does not count
 * against the peer's lease.
 */
void core_note_delay(struct core *core, struct peer *peer, bool delayed);

/* Closes the peer's connection, with this error as its last reply. */
void core_dismiss(struct core *core, struct peer *peer, Wire__Code code, const char *message);

/* Counts the connection's buffers against its job. If they have grown too much, dismisses it. */
void core_charge_buffers(struct core *core, struct peer *peer, size_t bytes);

/* Returns the name of the peer's job, which may be empty, or NULL if it has no session. */
const char *core_job_of(const struct peer *peer);

/* Returns the bytes that count against the limit on memory. */
uint64_t core_memory(const struct core *core);

/* Tells the core that the connection is gone. Afterwards it has no pointer to `peer`. */
void core_disconnect(struct core *core, struct peer *peer);

/* Takes the next reply. Jobs take turns, and each session's replies keep their order. */
bool core_next_reply(struct core *core, struct core_reply *reply);

/*
 * Takes the next reply of the peer's job out of turn, if it is for that peer. It is never a `last`
 * reply.
 */
bool core_next_reply_to(struct peer *peer, struct core_reply *reply);
