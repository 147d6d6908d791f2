/* A session is one client across its connections: its lease, its unfinished calls and its ranks. */
#pragma once

#include "server/core/peer.h"
#include "server/core/status/history.h"

enum session_state {
    SESSION_DISCONNECTED, /* Also one that is new, or was loaded from the journal. */
    SESSION_CONNECTED,
    SESSION_ENDED, /* Only while session_end() takes it apart. */
    SESSION_STATES
};

struct session {
    struct core *core;
    enum session_state state;
    struct peer *peer; /* NULL while disconnected. */
    struct job *job;   /* NULL if it named none. */
    struct outbox *outbox;
    struct budget *budget;
    struct charge charge;
    struct participant *participant; /* Its place on the wait list or in the generation, or NULL. */
    struct outcome *notice;          /* The latest notice. */
    bool fenced;    /* A newer attempt took over, so even the job's keys are closed to it. */
    bool admitted;  /* One of its joins has reached the wait list, so it is no longer a guest. */
    bool postponed; /* The frozen core has ignored one of its requests, which must be sent again. */
    bool warm;      /* As in its latest Ping. */

    uint8_t id[SESSION_ID_SIZE];
    struct table_link by_id;
    struct list in_core;
    struct list in_holders; /* Linked while it may hold a read lease. */
    struct record record;
    uint64_t hello_id;    /* The request id of its latest hello. */
    uint64_t incarnation; /* The id of the hello that began it. */

    uint32_t lease_ms; /* 0 if the session ends with its connection. */
    uint64_t heard_ms;
    struct timer lease;

    struct list calls;
    size_t call_count;
    uint64_t highest_id;
};

/*
 * Both make a session of `job`, which may be empty, or return NULL if out of memory. Only
 * session_open() gives it a lease, so that it can be resumed.
 */
struct session *session_new(struct core *core, const char *job);
struct session *session_open(struct core *core, const char *job, ProtobufCBinaryData id,
                             uint32_t lease_ms);

/* Returns the session with this id, which may have any length, or NULL. */
struct session *session_find(struct core *core, ProtobufCBinaryData id);

/*
 * Makes a session from the journal, whose client has yet to reconnect. Returns NULL if out of
 * memory.
 */
struct session *session_restore(struct job *job, ProtobufCBinaryData id, uint32_t lease_ms);

/*
 * Returns whether the session is stored. One without a job changes nothing, and one without a lease
 * cannot be resumed.
 */
static inline bool session_is_durable(const struct session *session)
{
    return session->job != NULL && session->lease_ms > 0;
}

static inline void session_touch(struct session *session)
{
    if (session_is_durable(session)) {
        record_touch(&session->core->writeback, &session->record);
    }
}

static inline uint64_t session_silent_ms(const struct session *session)
{
    bool delayed = session->peer != NULL && session->peer->delayed;
    return delayed ? 0 : session->core->now_ms - session->heard_ms;
}

/*
 * Returns whether the session is disconnected or has missed a heartbeat. Clients send three
 * heartbeats a lease.
 */
static inline bool session_is_silent(const struct session *session)
{
    return session->peer == NULL || session_silent_ms(session) > session->lease_ms / 2;
}

/* Renews the lease, because the client has been heard from. */
void session_hear(struct session *session);

void session_attach(struct session *session, struct peer *peer);
void session_detach(struct session *session);
void session_goodbye(struct session *session);

/*
 * Frees the session. The ranks that it still holds are lost, and messages say "rank 3 (node7) "
 * followed by `cause`.
 */
void session_end(struct session *session, const char *cause);

/* Ends the session like session_end(), and sends `last_reply`, whose reference it takes over. */
void session_expel(struct session *session, const char *cause, struct outcome *last_reply);

/* Sends a message that answers no request. Returns false if disconnected or out of memory. */
bool session_push(struct session *session, struct outcome *message);

/* Pushes `news`, and keeps it to send again after a reconnect. NULL drops the kept one. */
void session_notify(struct session *session, struct outcome *news);

/* Adds an event about the session's ranks to the job's history, if it holds any. */
void session_note(const struct session *session, enum event_kind kind, const char *what);
