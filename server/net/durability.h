/*
 * Keeps a server's core in step with its journal. Whenever the journal's contents are in doubt, the
 * core is dropped and a new one loaded. Meanwhile an empty placeholder core takes no request, and
 * only closes connections.
 */
#pragma once

#include "server/journal/thread.h"

struct server;

enum service {
    SERVICE_READY,
    SERVICE_FULL,        /* Reads are served, and changes refused. */
    SERVICE_LOADING,     /* Clients are kept waiting. */
    SERVICE_STANDBY,     /* Clients are sent to the leader. */
    SERVICE_UNREACHABLE, /* The journal cannot be loaded for now, and clients are turned away. */
    SERVICE_FAILED,      /* The journal is unusable, and the loop has been ended. */
};

struct journal_counts {
    uint64_t loads, commits, failures;
    uint64_t bytes, microseconds; /* Totals over those commits. */
};

/* `failure` is NULL if the new state stands. Every client is turned away right afterwards. */
typedef void replacement_handler(struct server *server, const struct journal_event *failure);

/* All zero for a store without a journal, which is always ready. */
struct durability {
    struct journal_thread *journal;
    enum service service;
    struct text why;                  /* The reason for any state but READY. */
    char leader[JOURNAL_LEADER_SIZE]; /* On standby, if known. */
    bool failing_over;                /* On standby: there is about to be a new leader. */
    size_t turned_away;               /* How many clients it has turned away in this failover. */
    struct journal_counts counts;
    uint64_t heard_ms; /* When a client was last read, by the store's clock, or 0. */

    bool committing;
    size_t commit_bytes;
    uint64_t commit_began_ms; /* In real time. */

    struct replacement {
        struct core *core; /* The core that a restore is installing, or NULL. */
        struct batch changes;
        bool committing;
        replacement_handler *done;
    } replacement;
};

/* "ready", "full", "loading" and so on. */
const char *service_name(enum service service);

/* Whether the core holds the store's state, and so may be asked. */
static inline bool service_has_state(enum service service)
{
    return service == SERVICE_READY || service == SERVICE_FULL;
}

/* Whether the store does all that it should: it serves, or could take over. */
static inline bool service_is_ready(enum service service)
{
    return service_has_state(service) || service == SERVICE_STANDBY;
}

/* Whether new clients are left unread for now. */
bool durability_keeps_waiting(const struct durability *durability);

/*
 * Starts to load the journal of a new server. Takes ownership of `journal`, even on failure, which
 * sets errno.
 */
bool durability_start(struct server *server, struct journal *journal);

/* Tells the core how much the journal holds, and the journal how long no client was heard. */
void durability_review(struct server *server);

/* Hands the journal what has changed, unless a batch is on its way already. */
void durability_commit(struct server *server);

/*
 * Starts to make `core` the store's whole state, by committing `changes` if there is a journal. The
 * store must be READY. It takes over both, and leaves `changes` empty. `done` runs later.
 */
void durability_replace(struct server *server, struct core *core, struct batch *changes,
                        replacement_handler *done);

/* Whether clients have been waiting so long for a commit that the time should not count. */
bool durability_stalled(const struct durability *durability, uint64_t real_ms);

/* Blocks until every change is committed or lost, and closes the journal. */
void durability_stop(struct server *server);
